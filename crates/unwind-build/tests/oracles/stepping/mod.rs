//! Steps real programs under ptrace.

pub(crate) mod calls;
#[cfg(target_arch = "x86_64")]
mod gdb;
mod instruction;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;
mod process;
mod shadow;
pub(crate) mod tally;
pub(crate) mod tracer;

use instruction::{Instruction, Kind};
use machine::State;

/// A guest has no gdb, so it gives no frames.
#[cfg(target_arch = "aarch64")]
mod gdb {
    use std::path::{Path, PathBuf};

    pub(super) fn write_core(_: &Path, _: &super::process::Process, _: &super::State) {}

    pub(super) fn backtraces(_: &Path, cores: &[(PathBuf, PathBuf)]) -> Vec<Vec<u64>> {
        vec![Vec::new(); cores.len()]
    }
}
