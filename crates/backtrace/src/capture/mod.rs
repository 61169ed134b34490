//! Walks the calling thread's stack. Nothing here takes a lock, allocates, or makes a call that is
//! unsafe in a signal handler.
//!
//! `entry.rs` takes the caller's registers. `quick.rs` steps the frames whose rules are in `cache.rs`,
//! and `careful.rs` looks the others up. `stack.rs` keeps both from reading memory that is not there.

mod cache;
mod careful;
mod entry;
mod quick;
mod stack;

pub(crate) use cache::is_permanent;
pub(crate) use careful::{Start, Walk, walk_from};
pub use entry::{capture, capture_into};
