//! Decodes the records that our events write, as `perf_event_open(2)` lays them out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as sys;
use unspool_unwind::{Registers, RuntimeAddress};

/// The registers that are sampled, in the numbering of `asm/perf_regs.h`; then their positions in a
/// sample, by DWARF number, and that of the pc.
#[cfg(target_arch = "x86_64")]
pub(super) const REGISTERS: (u64, [usize; 16], usize) = (
    0xff_01ff,
    [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16],
    8,
);
#[cfg(target_arch = "aarch64")]
pub(super) const REGISTERS: (u64, [usize; 32], usize) = (
    0x1_ffff_ffff,
    [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ],
    32,
);

/// The kernel shortens this to what a record's 16-bit length has room for.
pub(super) const STACK_BYTES: u32 = 65528;

/// A thread, as our pid namespace numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

pub enum Record<'a> {
    Change(Change),
    Sample(StackSample<'a>),
    /// A task has left its CPU, or else come onto one.
    Switched {
        task: Task,
        is_out: bool,
        is_preempted: bool,
    },
    /// This many records found the ring full.
    Lost(u64),
    /// The kernel has stopped or restarted a clock that ticked too fast.
    Throttled(bool),
}

pub enum Change {
    Mapped(Task, Mapped),
    Forked {
        child: Task,
        parent: Task,
    },
    Named {
        task: Task,
        name: String,
        by_exec: bool,
    },
    Exited(Task),
    /// Changes were dropped, so nothing known of any process can be trusted.
    Lost,
}

/// A mapping, from a record or from `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapped {
    pub addresses: std::ops::Range<u64>,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    pub path: PathBuf,
}

/// A sample that no BPF program has walked.
pub struct StackSample<'a> {
    pub event_id: u64,
    pub task: Task,
    /// That of the clock, or 1 for a context switch. It means nothing for other events.
    pub period: u64,
    pub in_kernel: bool,
    pub kernel_frames: &'a [u64],
    pub user: Option<(RuntimeAddress, Registers)>,
    pub is_64_bit: bool,
    /// From the stack pointer up.
    pub stack: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn length(header: [u8; 8]) -> usize {
        usize::from(u16::from_ne_bytes([header[6], header[7]])).max(header.len())
    }

    /// A sample has its time after the ids of its event and task. Every other record ends with it
    /// and its event's id.
    pub(super) fn time_offset(header: [u8; 8]) -> usize {
        if header.starts_with(&sys::PERF_RECORD_SAMPLE.to_ne_bytes()) {
            24
        } else {
            Self::length(header).saturating_sub(16)
        }
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, flags) = (fields.u32()?, fields.u32()? & 0xffff);
        Some(match kind {
            sys::PERF_RECORD_SAMPLE => Self::Sample(fields.sample(flags)?),
            sys::PERF_RECORD_LOST => Self::Lost(fields.words(2)?[1]),
            sys::PERF_RECORD_THROTTLE | sys::PERF_RECORD_UNTHROTTLE => {
                Self::Throttled(kind == sys::PERF_RECORD_THROTTLE)
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                let _other_task =
                    fields.words((kind == sys::PERF_RECORD_SWITCH_CPU_WIDE).into())?;
                Self::Switched {
                    task: fields.task()?,
                    is_out: flags & sys::PERF_RECORD_MISC_SWITCH_OUT != 0,
                    is_preempted: flags & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                }
            }
            sys::PERF_RECORD_MMAP2 => {
                Self::Change(Change::Mapped(fields.task()?, fields.mapped()?))
            }
            sys::PERF_RECORD_COMM => Self::Change(Change::Named {
                task: fields.task()?,
                name: String::from_utf8_lossy(fields.text()).into_owned(),
                by_exec: flags & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            }),
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let (child, parent) = (
                    Task { pid, tid },
                    Task {
                        pid: parent_pid,
                        tid: parent_tid,
                    },
                );
                Self::Change(if kind == sys::PERF_RECORD_FORK {
                    Change::Forked { child, parent }
                } else {
                    Change::Exited(child)
                })
            }
            _ => return None,
        })
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn u32(&mut self) -> Option<u32> {
        self.0
            .split_off(..4)?
            .first_chunk()
            .copied()
            .map(u32::from_ne_bytes)
    }

    fn words(&mut self, count: u64) -> Option<&'a [u64]> {
        bytemuck::try_cast_slice(self.0.split_off(..count.checked_mul(8)? as usize)?).ok()
    }

    fn u64(&mut self) -> Option<u64> {
        Some(self.words(1)?[0])
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task {
            pid: self.u32()?,
            tid: self.u32()?,
        })
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn mapped(&mut self) -> Option<Mapped> {
        let (start, length, offset) = (self.u64()?, self.u64()?, self.u64()?);
        let (device, inode) = (libc::makedev(self.u32()?, self.u32()?), self.u64()?);
        let _generation_protection_and_flags = self.words(2)?;
        let path = OsStr::from_bytes(self.text()).into();
        Some(Mapped {
            addresses: start..start.checked_add(length)?,
            offset,
            device,
            inode,
            path,
        })
    }

    fn sample(&mut self, flags: u32) -> Option<StackSample<'a>> {
        let event_id = self.u64()?;
        let (task, _time, period, depth) = (self.task()?, self.u64()?, self.u64()?, self.u64()?);
        let chain = self.words(depth)?;
        let markers = chain
            .iter()
            .take_while(|&&address| address >= sys::PERF_CONTEXT_MAX)
            .count();
        let abi = self.u64()?;
        let user = if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            None
        } else {
            let (mask, positions, pc) = REGISTERS;
            let values = self.words(mask.count_ones().into())?;
            Some((
                RuntimeAddress(values[pc]),
                Registers::all(positions.map(|at| values[at])),
            ))
        };
        let room = self.u64()?;
        let stack: &[u8] = bytemuck::cast_slice(self.words(room / 8)?);
        let filled = if room == 0 { 0 } else { self.u64()? };
        Some(StackSample {
            event_id,
            task,
            period,
            in_kernel: flags & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL,
            kernel_frames: &chain[markers..],
            user,
            is_64_bit: abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64),
            stack: stack.get(..filled as usize)?,
        })
    }
}
