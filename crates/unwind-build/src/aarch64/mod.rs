//! Reads arm64 machine code. `x86_64/` has the same files for the same jobs.

mod effect;
mod frame;
mod go;
mod infer;
mod instruction;
mod set;
mod unframed;
