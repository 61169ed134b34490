//! Runs both stack walkers on the same snapshots, for x86-64 and arm64, with no privilege.
//!
//! 1. A [`Recording`] builds a program of `tests/fixtures` and steps through it under QEMU's
//!    user-mode emulator. Before each instruction it takes a [`Snapshot`]: the registers, the
//!    stack, and the true frames, which it knows from the calls and returns that it has seen.
//! 2. A [`StubKernel`] runs `bpf/walker.c`, compiled for the host with the sanitizers, over the
//!    stub helpers of `c/`. Its maps are files. The profiler's own code writes tables and processes
//!    to them, and decodes the ring.
//! 3. A [`Comparison`] checks that the kernel walker, the [`user_walker`] and the truth agree.
//!
//! `tests/replay/programs.rs` shows how to add a program, and `tests/replay/out_of_date.rs` how to
//! drive the kernel walker by hand.
//!
//! Run it with `cargo test -p unspool-replay`. This crate serves only tests, so it panics on any
//! failure. It cannot show what the verifier accepts, how CO-RE relocates the kernel's fields, or
//! what happens when CPUs race: the tests that record in a real kernel do that.

mod code_file;
mod command;
mod comparison;
mod kernel;
mod machine;
mod pages;
mod record;
mod snapshot;
pub mod user_walker;

pub use code_file::{CodeFile, Function};
pub use comparison::{Comparison, assert_same};
pub use kernel::{Config, Entry, Release, Run, Sample, StubKernel, TableState, Task};
pub use machine::{Machine, ThreadState};
pub use pages::{PAGE_BYTES, Pages};
pub use record::Recording;
pub use snapshot::{Mapping, Process, Snapshot, Stack};
