//! The kernel walker, run in a process of its own that stands for the kernel.

mod build;
mod connection;
mod maps;
mod run;
mod stub_kernel;
mod task;

pub use run::{Run, Sample};
pub use stub_kernel::{Config, StubKernel, TableState};
pub use task::{Entry, Release, Task};
