//! Adds intervals and names to a store, and deletes what it is not to keep.

mod folder;
mod interval;
mod prune;
mod shared_rows;
mod sweep;
mod writer;

pub use prune::Retention;
pub use writer::Writer;
