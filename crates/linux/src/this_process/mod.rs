//! Settings of the profiler's own process.

mod allocator;
mod descriptors;
mod limits;

pub use allocator::{configure_allocator, trim_allocator};
pub use descriptors::take_descriptors;
pub use limits::raise_limits;
