//! The kinds of event that we open, and the `perf_event_attr` of each.

use std::ffi::CStr;
use std::io;
use std::os::fd::RawFd;

use perf_event_open_sys::bindings as sys;
use unspool_elf::FileOffset;

use super::registers;

/// The bytes of stack to copy. The kernel shortens this to what a record's 16-bit length allows.
const STACK_BYTES: u32 = 65528;

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it is in its file.
    pub offset: FileOffset,
    /// A counter in the same file that the kernel raises while it is probed.
    pub semaphore: Option<FileOffset>,
}

impl Instruction {
    /// A uprobe's `config` has the semaphore's offset in its upper half.
    pub(super) fn config(self) -> u64 {
        self.semaphore.map_or(0, |offset| offset.0 << 32)
    }
}

/// The number that this kernel gives `uprobe` or `kprobe` as a type of event. `ENODEV` if it has none.
pub(super) fn pmu_number(name: &str) -> io::Result<u32> {
    let number = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type")).ok();
    let number = number.and_then(|number| number.trim().parse().ok());
    number.ok_or(io::Error::from_raw_os_error(nix::libc::ENODEV))
}

/// One kind of perf event that a recording samples on.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// What it counts.
    pub kind: EventKind,
    /// How many of those make a sample.
    pub period: u64,
    /// The index of the measure that its samples count towards.
    pub measure: usize,
}

impl Sampling {
    /// One for a recording's first measure.
    pub fn new(kind: EventKind, period: u64) -> Self {
        Self {
            kind,
            period,
            measure: 0,
        }
    }
}

/// What a sampling event counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// Nanoseconds of CPU time.
    Clock,
    /// Context switches, each of which starts a wait.
    Switch,
    /// Something that the kernel or the processor counts.
    Counted {
        /// perf's `type`.
        kind: u32,
        /// perf's `config`.
        config: u64,
    },
    /// Arrivals at an instruction, seen by a uprobe.
    Uprobe {
        /// The number that this kernel gives uprobes as a `type`.
        pmu: u32,
        /// The open file that holds the instruction.
        file: RawFd,
        /// Where it is in that file.
        instruction: Instruction,
    },
    /// Arrivals at a tracepoint.
    Tracepoint {
        /// Its number in tracefs.
        id: u64,
        /// It fires as a system call starts.
        is_at_call_entry: bool,
    },
    /// Calls of one of the kernel's functions.
    Kprobe {
        /// The number that this kernel gives kprobes as a `type`.
        pmu: u32,
        /// Its name.
        function: &'static CStr,
    },
}

impl EventKind {
    /// Whether its BPF program runs for every task on the machine, whatever task or CPU the event is for.
    pub fn is_probe(self) -> bool {
        matches!(
            self,
            Self::Uprobe { .. } | Self::Tracepoint { .. } | Self::Kprobe { .. }
        )
    }

    /// Whether the tasks that a thread starts can have it too. For an event that is named by a text, the
    /// kernel would read that text again in the thread's memory, and fail its `fork`.
    pub fn is_inherited(self) -> bool {
        !matches!(self, Self::Uprobe { .. } | Self::Kprobe { .. })
    }

    /// Whether it fires nowhere but in the kernel.
    pub(super) fn is_in_kernel(self) -> bool {
        self.is_switch() || matches!(self, Self::Tracepoint { .. } | Self::Kprobe { .. })
    }

    /// Whether it fires at context switches, be they timed as waits or only counted.
    pub(super) fn is_switch(self) -> bool {
        let counted_switches = Self::Counted {
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
        };
        self == Self::Switch || self == counted_switches
    }
}

/// What an event is for.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// It never fires, but owns a ring, and wakes the reader once that holds this many bytes.
    RingOwner {
        wake_bytes: u32,
    },
    /// It reports mappings, forks, execs, exits and renamings.
    Changes,
    /// It reports each time that a task is put on a CPU or taken off.
    Switches,
    Sampler(Sampler),
}

#[derive(Clone, Copy)]
pub(super) struct Sampler {
    pub(super) sampling: Sampling,
    /// It has no BPF program, so its samples bring registers and a copy of the stack.
    pub(super) copies_stack: bool,
    /// It also fires while the task is in the kernel.
    pub(super) sees_kernel: bool,
}

impl Role {
    /// Those of an event that starts disabled.
    pub(super) fn attributes(self) -> sys::perf_event_attr {
        let identity = sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;
        let mut attributes = sys::perf_event_attr {
            size: size_of::<sys::perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: identity.into(),
            clockid: nix::libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.set_disabled(1);
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_exclude_hv(1);
        attributes.set_exclude_kernel(1);
        match self {
            Self::RingOwner { wake_bytes } => {
                attributes.set_watermark(1);
                attributes.__bindgen_anon_2.wakeup_watermark = wake_bytes;
            }
            Self::Changes => {
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
                attributes.set_task(1);
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
            }
            Self::Switches => attributes.set_context_switch(1),
            Self::Sampler(sampler) => sampler.fill_in(&mut attributes),
        }
        attributes
    }
}

impl Sampler {
    fn fill_in(self, attributes: &mut sys::perf_event_attr) {
        let Sampling { kind, period, .. } = self.sampling;
        match kind {
            EventKind::Clock => attributes.config = sys::PERF_COUNT_SW_CPU_CLOCK.into(),
            EventKind::Switch => attributes.config = sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
            EventKind::Counted { kind, config } => {
                attributes.type_ = kind;
                attributes.config = config;
            }
            EventKind::Uprobe {
                pmu, instruction, ..
            } => {
                attributes.type_ = pmu;
                attributes.config = instruction.config();
                attributes.__bindgen_anon_4.probe_offset = instruction.offset.0;
            }
            EventKind::Tracepoint { id, .. } => {
                attributes.type_ = sys::PERF_TYPE_TRACEPOINT;
                attributes.config = id;
            }
            EventKind::Kprobe { pmu, function } => {
                attributes.type_ = pmu;
                attributes.config = 0;
                attributes.__bindgen_anon_3.kprobe_func = function.as_ptr() as u64;
            }
        }
        // A probe's program keeps the period itself, and perf is to write no sample.
        if self.copies_stack || !kind.is_probe() {
            attributes.__bindgen_anon_1.sample_period = period;
        }
        attributes.set_exclude_kernel((!self.sees_kernel).into());
        if !self.copies_stack {
            return;
        }

        // The period in a sample tells a tick of the clock from a context switch. Other software
        // events ignore the period that they were given if their samples are to hold it. They ask
        // for an address instead, which takes the same word, so all samples have one layout.
        let period_or_address = match kind {
            EventKind::Clock | EventKind::Switch => sys::PERF_SAMPLE_PERIOD,
            // A few of the scheduler's count nanoseconds, and would give a sample for each.
            EventKind::Tracepoint { .. } if period == 1 => sys::PERF_SAMPLE_PERIOD,
            _ => sys::PERF_SAMPLE_ADDR,
        };
        let user_state = sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
        attributes.sample_type |=
            u64::from(period_or_address | sys::PERF_SAMPLE_CALLCHAIN | user_state);
        attributes.sample_regs_user = registers::MASK;
        attributes.sample_stack_user = STACK_BYTES;
        attributes.set_exclude_callchain_user(1);
        attributes.set_exclude_callchain_kernel((!self.sees_kernel).into());
        attributes.set_exclude_idle(1);
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    /// That release's `perf_event_attr` has 112 bytes, 29 flags in its sixth word, and 20 bits of
    /// `sample_type`.
    #[test]
    fn linux_4_15_knows_every_attribute_that_is_not_retried() {
        let clock = Role::Sampler(Sampler {
            sampling: Sampling::new(EventKind::Clock, 1),
            copies_stack: true,
            sees_kernel: false,
        });
        let ring_owner = Role::RingOwner { wake_bytes: 1 };
        for role in [ring_owner, Role::Changes, Role::Switches, clock] {
            let attributes = role.attributes();
            let first_word = (&raw const attributes).cast::<u64>();
            // SAFETY: the structure is numbers with no padding, and is aligned as a word is.
            let words =
                unsafe { std::slice::from_raw_parts(first_word, size_of_val(&attributes) / 8) };
            assert!(words[112 / 8..].iter().all(|&word| word == 0));
            assert_eq!(words[5] >> 29, 0);
            assert_eq!(attributes.sample_type >> 20, 0);
            assert_eq!(attributes.read_format, 0);
        }
    }
}
