//! Steps real programs under ptrace.

pub(crate) mod calls;
#[cfg(target_arch = "x86_64")]
mod gdb;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;
mod process;
mod shadow;
pub(crate) mod tally;
pub(crate) mod tracer;

use machine::State;

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    /// The address of the next one.
    end: u64,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Call(Option<u64>),
    Jump(u64),
    JumpIndirect {
        by_table: bool,
    },
    Return,
    SystemCall,
    #[cfg_attr(target_arch = "aarch64", allow(dead_code))]
    PushFromMemory,
    Other,
}

/// A guest has no gdb, so it gives no frames.
#[cfg(target_arch = "aarch64")]
mod gdb {
    use std::path::{Path, PathBuf};

    pub(super) fn write_core(_: &Path, _: &super::process::Process, _: &super::State) {}

    pub(super) fn backtraces(_: &Path, cores: &[(PathBuf, PathBuf)]) -> Vec<Vec<u64>> {
        vec![Vec::new(); cores.len()]
    }
}
