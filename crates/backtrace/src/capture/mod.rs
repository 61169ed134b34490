//! Walks the calling thread's stack. Nothing here takes a lock, allocates, or makes a call that is
//! unsafe in a signal handler.
//!
//! `entry.rs` takes the caller's registers. `quick.rs` steps the frames whose rules are in `cache.rs`,
//! and `careful.rs` looks the others up. `stack.rs` keeps both from reading memory that is not there.
//! `shadow.rs` does without a walk where the processor keeps the return addresses in a list.

mod cache;
mod careful;
mod entry;
mod quick;
mod shadow;
mod stack;

pub(crate) use cache::is_permanent;
pub(crate) use careful::{Start, Walk, walk_from};
pub use entry::{capture, capture_into};
pub(crate) use shadow::of_interrupted as shadow_stack_of_interrupted;
