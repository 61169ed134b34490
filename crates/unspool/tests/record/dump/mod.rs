//! `unspool dump`, and the stack of a crash in the summary of `record`.

mod calls;
mod commands;
mod languages;
mod parsed;
mod threads;
