//! Decodes the records that our events write, as `perf_event_open(2)` lays them out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytemuck::{Pod, Zeroable};
use nix::sys::stat::makedev;
use perf_event_open_sys::bindings as sys;
use unspool_unwind::{Registers, RuntimeAddress};

use super::registers;
use crate::procfs::Mapped;

/// A thread, as our pid namespace numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// The id of its process; 0 outside our namespace.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

/// One record from a perf ring.
pub enum Record<'a> {
    /// A task or its mappings have changed.
    Change(Change),
    /// A sample for the user walker.
    Sample(StackSample<'a>),
    /// A task has left its CPU, or come onto one.
    Switched {
        /// The task.
        task: Task,
        /// It has left.
        is_out: bool,
        /// It has left though it could still run.
        is_preempted: bool,
    },
    /// This many records found the ring full.
    Lost(u64),
    /// The kernel has stopped a clock that ticked too fast.
    Throttled,
    /// It has started that clock again.
    Unthrottled,
}

/// Something that changes what we know of processes.
pub enum Change {
    /// The task has mapped code.
    Mapped(Task, Mapped),
    /// A process or a thread has been started.
    Forked {
        /// The new task. It is a thread if it has its parent's pid.
        child: Task,
        /// The task that started it.
        parent: Task,
    },
    /// A task has a new name.
    Named {
        /// The task.
        task: Task,
        /// At most 15 bytes of its name.
        name: String,
        /// It runs a new program, and has none of its former mappings.
        by_exec: bool,
    },
    /// A thread has ended.
    Exited(Task),
    /// Changes were dropped, so nothing known of any process can be trusted.
    Lost,
}

/// A sample that no BPF program has walked.
pub struct StackSample<'a> {
    /// The id of the event that took it. An inherited event has the id of its original.
    pub event_id: u64,
    /// The task that was running.
    pub task: Task,
    /// That of the clock, or 1 for a context switch. It means nothing for other events.
    pub period: u64,
    /// Whether the task was in the kernel.
    pub in_kernel: bool,
    /// Leaf first.
    pub kernel_frames: &'a [u64],
    /// The pc and the registers in user space, which a kernel thread does not have.
    pub user: Option<(RuntimeAddress, Registers)>,
    /// Whether the task runs 64-bit code.
    pub is_64_bit: bool,
    /// The user stack, from the stack pointer up.
    pub stack: &'a [u8],
}

/// `struct perf_event_header`, the first word of every record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    kind: u32,
    misc: u16,
    size: u16,
}

impl Header {
    pub(super) fn from_word(word: u64) -> Self {
        bytemuck::cast(word)
    }

    /// The length of the record, with this header.
    pub(super) fn word_count(self) -> usize {
        usize::from(self.size).div_ceil(8).max(1)
    }

    /// Where the record has its time, in bytes. In a sample that is the fourth word, after the
    /// header, the event's id and the task. Every other record ends with it and the event's id.
    pub(super) fn time_offset(self) -> usize {
        let word = match self.kind {
            sys::PERF_RECORD_SAMPLE => 3,
            _ => self.word_count().saturating_sub(2),
        };
        8 * word
    }

    fn has(self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }
}

impl<'a> Record<'a> {
    /// `None` if it is of a kind that we do not use, or is cut short.
    pub(super) fn parse(words: &'a [u64]) -> Option<Self> {
        let mut fields = Fields(words);
        let header = Header::from_word(fields.word()?);
        Some(match header.kind {
            sys::PERF_RECORD_SAMPLE => Self::Sample(fields.sample(header)?),
            sys::PERF_RECORD_LOST => {
                let _event_id = fields.word()?;
                Self::Lost(fields.word()?)
            }
            sys::PERF_RECORD_THROTTLE => Self::Throttled,
            sys::PERF_RECORD_UNTHROTTLE => Self::Unthrottled,
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                if header.kind == sys::PERF_RECORD_SWITCH_CPU_WIDE {
                    let _other_task = fields.task()?;
                }
                Self::Switched {
                    task: fields.task()?,
                    is_out: header.has(sys::PERF_RECORD_MISC_SWITCH_OUT),
                    is_preempted: header.has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
                }
            }
            _ => Self::Change(fields.change(header)?),
        })
    }
}

/// What is yet to be read of a record.
struct Fields<'a>(&'a [u64]);

impl<'a> Fields<'a> {
    fn word(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    fn words(&mut self, count: u64) -> Option<&'a [u64]> {
        self.0.split_off(..count as usize)
    }

    /// Two 32-bit fields.
    fn pair(&mut self) -> Option<[u32; 2]> {
        self.word().map(bytemuck::cast)
    }

    fn task(&mut self) -> Option<Task> {
        let [pid, tid] = self.pair()?;
        Some(Task { pid, tid })
    }

    /// The bytes up to the next null.
    fn text(&self) -> &'a [u8] {
        let bytes: &[u8] = bytemuck::cast_slice(self.0);
        bytes.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn change(&mut self, header: Header) -> Option<Change> {
        match header.kind {
            sys::PERF_RECORD_MMAP2 => Some(Change::Mapped(self.task()?, self.mapped()?)),
            sys::PERF_RECORD_COMM => Some(Change::Named {
                task: self.task()?,
                name: String::from_utf8_lossy(self.text()).into_owned(),
                by_exec: header.has(sys::PERF_RECORD_MISC_COMM_EXEC),
            }),
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [pid, parent_pid] = self.pair()?;
                let [tid, parent_tid] = self.pair()?;
                let child = Task { pid, tid };
                if header.kind == sys::PERF_RECORD_EXIT {
                    return Some(Change::Exited(child));
                }
                let parent = Task {
                    pid: parent_pid,
                    tid: parent_tid,
                };
                Some(Change::Forked { child, parent })
            }
            _ => None,
        }
    }

    fn mapped(&mut self) -> Option<Mapped> {
        let start = self.word()?;
        let length = self.word()?;
        let offset = self.word()?;
        let [major, minor] = self.pair()?;
        let inode = self.word()?;
        let _inode_generation = self.word()?;
        let _protection_and_flags = self.pair()?;
        Some(Mapped {
            addresses: start..start.checked_add(length)?,
            offset,
            device: makedev(major.into(), minor.into()),
            inode,
            path: OsStr::from_bytes(self.text()).into(),
        })
    }

    fn sample(&mut self, header: Header) -> Option<StackSample<'a>> {
        let event_id = self.word()?;
        let task = self.task()?;
        let _time = self.word()?;
        let period = self.word()?;
        let kernel_frames = self.kernel_frames()?;
        let abi = self.word()?;
        let mut user = None;
        if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            let values = self.words(registers::MASK.count_ones().into())?;
            let pc = RuntimeAddress(values[registers::PC_PLACE]);
            let general = Registers::all(registers::PLACES.map(|place| values[place]));
            user = Some((pc, general));
        }
        let mode = u32::from(header.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        Some(StackSample {
            event_id,
            task,
            period,
            in_kernel: mode == sys::PERF_RECORD_MISC_KERNEL,
            kernel_frames,
            user,
            is_64_bit: abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64),
            stack: self.stack()?,
        })
    }

    /// The call chain, without the marker that says that the kernel's frames follow.
    fn kernel_frames(&mut self) -> Option<&'a [u64]> {
        let depth = self.word()?;
        let chain = self.words(depth)?;
        let is_marker = |address: &&u64| **address >= sys::PERF_CONTEXT_MAX;
        let marker_count = chain.iter().take_while(is_marker).count();
        Some(&chain[marker_count..])
    }

    /// The room for a copy of the stack is followed by how much of it is filled.
    fn stack(&mut self) -> Option<&'a [u8]> {
        let room = self.word()?;
        if room == 0 {
            return Some(&[]);
        }
        let bytes: &[u8] = bytemuck::cast_slice(self.words(room / 8)?);
        let filled = self.word()?;
        bytes.get(..filled as usize)
    }
}
