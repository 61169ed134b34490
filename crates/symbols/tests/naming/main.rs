//! Names addresses in files that real toolchains build, and compares with what other readers say of
//! them.

mod damage;
mod debug_files;
mod debuginfod;
mod dwarf;
mod elsewhere;
mod go;
mod oracles;
mod plt;
mod several_files;
mod starts;
mod support;
mod tables;
