//! Compares tables and walks with what independent witnesses say: the processor, readelf, gdb and
//! Go's linker.

mod columns;
mod damage;
mod deduced;
mod expressions;
mod go;
mod handwritten;
mod readelf;
mod rows;
mod sframe;
mod single_step;
mod stepping;
mod support;
