//! Reads x86-64 machine code. `aarch64/` has the same files for the same jobs.

mod effect;
mod frame;
mod go;
mod infer;
mod instruction;
mod set;
mod unframed;
