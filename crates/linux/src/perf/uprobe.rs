//! A uprobe that is only there to run a BPF program.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use perf_event_open_sys::bindings as sys;

use super::attributes::{Instruction, pmu_number};
use super::event::Event;
use crate::privilege::{PerfEventOpen, open_event};

/// The bit of `config` that asks for a function's return.
const AT_RETURN: u64 = 1;

/// The instruction traps for as long as this exists: in every thread of one process and in none of
/// its children, or in all processes.
pub(crate) struct Uprobe(Event);

impl Uprobe {
    pub(crate) fn at(file: &File, instruction: Instruction, pid: Option<u32>) -> io::Result<Self> {
        Self::open(file, instruction, pid, 0)
    }

    /// At each return of the function that starts with `instruction`.
    pub(crate) fn at_return(
        file: &File,
        instruction: Instruction,
        pid: Option<u32>,
    ) -> io::Result<Self> {
        Self::open(file, instruction, pid, AT_RETURN)
    }

    fn open(
        file: &File,
        instruction: Instruction,
        pid: Option<u32>,
        flags: u64,
    ) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{}\0", file.as_raw_fd());
        let mut attributes = sys::perf_event_attr {
            type_: pmu_number("uprobe")?,
            config: instruction.config() | flags,
            ..Default::default()
        };
        attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        attributes.__bindgen_anon_4.probe_offset = instruction.offset.0;
        // An event must have a task or a CPU, but a uprobe's program runs on all CPUs alike.
        let file = open_event(PerfEventOpen {
            attributes,
            pid: pid.map_or(-1, u32::cast_signed),
            cpu: if pid.is_some() { -1 } else { 0 },
            flags: 0,
        })?;
        Ok(Self(Event(file)))
    }

    pub(crate) fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        self.0.attach(program)
    }
}

impl AsFd for Uprobe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
