//! Names a profile's frames after sampling: functions, inlined callers and source lines.
//!
//! Each file is found (`locate`), asked about all its addresses at once (`file`), and released. A
//! name is given only on evidence: an address that no symbol covers stays unnamed, and a file that
//! does not match is never read.

mod alias;
mod bounds;
mod demangle;
mod dwarf;
mod file;
mod frames;
mod kernel;
mod locate;
mod lookup;
mod notes;
mod options;
mod plt;
mod remembered;
mod symtab;

pub use demangle::demangle;
pub use frames::{Binary, Origin, name_frames};
pub use kernel::{KernelNames, name_kernel_frames};
pub use lookup::find_function;
pub use options::Options;
pub use remembered::{Detail, Remembered};
