//! The perf map and the jitdump in which a JIT compiler lists its code. The two together are a
//! process's [`CodeLog`].
//!
//! A thread follows those files as they grow, and notes when each entry was written. No other
//! thread touches them, so a slow file system cannot hold up the rings. Writers buffer, so a sample
//! with such code is held until its process or the recording has ended, and is then named as of its
//! own time.

mod dialect;
mod entries;
mod follower;
mod jitdump;
mod log;
mod lookup;
pub mod perf_map;
mod reader;
mod tail;

pub(crate) use dialect::Dialect;
pub(crate) use entries::SourceLine;
pub use follower::Follower;
pub(crate) use follower::Following;
pub use jitdump::{is_jitdump, open_jitdump};
pub use log::CodeLog;
pub(crate) use log::Inherited;
pub use lookup::Lookup;
