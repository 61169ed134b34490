//! Names addresses in ELF files and in the kernel: functions, inlined callers and source lines.
//!
//! [`name_addresses`] takes addresses in files. It finds each file (`locate`), asks it about all
//! its addresses at once (`file`), and releases it. [`KernelNames`] does the same for the running
//! kernel. Nothing is guessed: an address that no symbol covers stays unnamed, and a file from
//! another build is never read.

mod alias;
mod binary;
mod bounds;
mod demangle;
mod dwarf;
mod embedded;
mod file;
mod kernel;
mod locate;
mod lookup;
mod naming;
mod native;
mod notes;
mod open_file;
mod options;
mod plt;
mod remembered;
mod request;
mod symtab;
mod workers;

pub use binary::Binary;
pub use demangle::demangle;
pub use embedded::{Collected, EmbeddedNames, collect_names};
pub use kernel::{KernelError, KernelNames};
pub use lookup::find_function;
pub use naming::{Origin, name_addresses};
pub use notes::Note;
pub use open_file::OpenFile;
pub use options::Options;
pub use plt::{GotEntry, got_entries};
pub use remembered::{Detail, Remembered};
pub use request::{CodeSegment, Line, Location, Request};
