//! The files that are loaded: the program, its libraries and the vDSO. Nothing here takes a lock or
//! allocates, as `dl_iterate_phdr` and `dladdr` would.
//!
//! `image.rs` reads a file's headers where they are mapped. `loader.rs` asks the dynamic linker which
//! file has an address. `tables.rs` and `static_program.rs` are two of the places where a module's
//! rules may be.

mod image;
mod loader;
mod module;
mod static_program;
mod tables;

pub(crate) use image::Image;
pub(crate) use module::{Lifetime, Module, Origin};
pub(crate) use tables::{has_table, keep_table};
