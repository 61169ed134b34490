//! Go's function table, `.gopclntab`, from Go 1.18 on. It survives stripping, and gives frame
//! sizes, names, lines and inlining. The layouts are those of `runtime/symtab.go` and
//! `runtime/runtime2.go` in each release.
//!
//! Go changes these layouts without notice, so the number of a release decides nothing. A layout is
//! used if the file's own contents bear it out, and [`not_understood`] says so if none does.

mod bytes;
mod contents;
mod function;
mod header;
mod locate;
mod release;
mod table;

pub use function::{Function, SourceFrame};
pub use locate::is_go;
pub use release::{minor_release, not_understood};
pub use table::FunctionTable;
