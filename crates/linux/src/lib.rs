//! What the profiler needs of Linux: perf events, BPF, `/proc`, cgroups and launching a command.
//!
//! This is the home of `unsafe`. Each module that has any says so at its top.

pub mod bpf;
pub mod cpus;
pub mod error;
pub mod perf;
pub mod privilege;
pub mod process_memory;
pub mod procfs;
pub mod shared_memory;
pub mod stack_copy;
pub mod steal;
pub mod target;
pub mod trigger;
pub mod urgency;
pub mod vdso;
