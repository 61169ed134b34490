//! The way to the store. The keeper adds each interval to the `queue`, where it waits in the
//! `backlog` for the `writer`'s thread. The frames that are new to the store then wait in `naming`,
//! and their names follow through the same backlog.

mod backlog;
mod naming;
mod queue;
mod writer;

pub(crate) use backlog::BacklogSize;
pub use queue::StoreConfig;
pub(crate) use queue::StoreQueue;
pub use writer::Store;
