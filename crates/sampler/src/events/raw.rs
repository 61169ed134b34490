//! What the events give to the pipeline, whichever ring it came from.

use std::borrow::Cow;

use unspool_linux::bpf::layout::HeapEvent;
use unspool_linux::bpf::{Extras, HandOff, KernelSample, Outcome};
use unspool_linux::heap::layout::Message;
use unspool_linux::perf::{Change, StackSample, Task};
use unspool_linux::stack_copy::StackCopy;
use unspool_runtimes::Readings;
use unspool_unwind::{Cut, End, Frame, Registers, RuntimeAddress, ShadowStack};

/// What has happened, other than a sample.
pub(crate) enum Notice {
    /// A process has mapped code, forked, run another program or exited.
    Change(Change),
    /// A thread has left its CPU to wait for something.
    Blocked(Task),
    /// A thread has been taken off its CPU, although it could run on.
    Preempted(Task),
    /// A thread has come onto a CPU.
    Resumed(Task),
    /// Some records of those three were lost.
    SwitchesLost,
    /// The preloaded library has reported without the kernel walker.
    Heap(Box<Message>),
}

/// A sample as it was taken. It may borrow from the ring that it is in.
pub(crate) struct RawSample<'a> {
    /// In nanoseconds of `CLOCK_MONOTONIC`.
    pub(crate) time: u64,
    pub(crate) task: Task,
    pub(crate) cause: Cause,
    pub(crate) kernel_frames: KernelFrames<'a>,
    pub(crate) user_stack: UserStack<'a>,
}

/// Why a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The event of the measure with this index has counted `value` since its last sample: nanoseconds,
    /// for a clock.
    Event { measure: usize, value: u64 },
    /// The thread is leaving its CPU, and this is the stack of the wait that follows.
    ContextSwitch,
    /// The thread has been waiting for a while with no stack taken, so we have read one.
    StillWaiting,
    /// The thread is waking this one.
    Waking(Task),
    /// It is the stack with this number in a dump, perhaps of a process that a signal is about to kill.
    Dump { number: u64, is_dying: bool },
    /// The signal with this number is about to kill the thread's process.
    Crash(i32),
    /// The thread has made a sampled allocation.
    Allocation(HeapEvent),
}

/// The kernel's part of a stack, leaf first.
#[derive(Clone)]
pub(crate) enum KernelFrames<'a> {
    Addresses(Cow<'a, [u64]>),
    /// For a thread that is waiting, `/proc` gives only the names of the functions.
    Functions(Vec<String>),
}

/// The user's part of a stack, as far as it has been walked.
pub(crate) enum UserStack<'a> {
    /// It is a kernel thread, or a task inside exec or exit.
    Absent,
    /// The kernel walker came to an end.
    Ended {
        walk: KernelWalk<'a>,
        end: End,
        /// When cross-checking, what the user walker needs to repeat the walk.
        repeat: Option<Box<HandOff>>,
    },
    /// The kernel walker could not go on from its last frame.
    HandedOff(KernelWalk<'a>, Box<HandOff>),
    /// Nothing has been walked.
    Copied(Box<CopiedStack>),
    /// The process is not a 64-bit one, and was interrupted at this address.
    Not64Bit(RuntimeAddress),
}

/// What the kernel walker found.
pub(crate) struct KernelWalk<'a> {
    /// Leaf first.
    pub(crate) frames: &'a [Frame],
    /// The serial number of the publication of the mappings that it used, if it had any.
    pub(crate) generation: Option<u64>,
    /// What it read for language runtimes and generated code.
    pub(crate) extras: Option<Box<Extras>>,
}

/// A thread's registers and stack, for the user walker to start from.
pub(crate) struct CopiedStack {
    pub(crate) pc: RuntimeAddress,
    pub(crate) registers: Registers,
    pub(crate) stack: StackCopy,
    /// The thread's shadow stack, if `stack` has that too.
    pub(crate) shadow: Option<ShadowStack>,
    /// What has been read of the thread for language runtimes.
    pub(crate) readings: Readings,
}

impl UserStack<'_> {
    /// One of which not even the leaf is known.
    pub(crate) fn cut(cut: Cut) -> Self {
        Self::Ended {
            walk: KernelWalk {
                frames: &[],
                generation: None,
                extras: None,
            },
            end: End::Cut(cut),
            repeat: None,
        }
    }
}

impl KernelFrames<'_> {
    pub(crate) fn into_owned(self) -> KernelFrames<'static> {
        match self {
            Self::Addresses(addresses) => KernelFrames::Addresses(addresses.into_owned().into()),
            Self::Functions(functions) => KernelFrames::Functions(functions),
        }
    }

    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Addresses(addresses) => addresses.len(),
            Self::Functions(functions) => functions.len(),
        }
    }
}

impl<'a> RawSample<'a> {
    /// A sample from the kernel walker's ring.
    pub(crate) fn walked(sample: KernelSample<'a>, cause: Cause) -> Self {
        let header = sample.header;
        let walk = KernelWalk {
            frames: bytemuck::cast_slice(sample.user_frames),
            generation: if header.generation == 0 {
                None
            } else {
                Some(header.generation)
            },
            extras: sample.extras,
        };
        let user_stack = match (sample.outcome, sample.hand_off) {
            (Outcome::NoUserStack, _) => UserStack::Absent,
            (Outcome::Ended(end), repeat) => UserStack::Ended { walk, end, repeat },
            (Outcome::HandedOff, Some(hand_off)) => UserStack::HandedOff(walk, hand_off),
            // The ring had no room for the registers.
            (Outcome::HandedOff, None) => UserStack::Ended {
                walk,
                end: End::Cut(Cut::Overloaded),
                repeat: None,
            },
        };
        Self {
            time: header.time,
            task: Task {
                pid: header.pid,
                tid: header.tid,
            },
            cause,
            kernel_frames: KernelFrames::Addresses(sample.kernel_frames.into()),
            user_stack,
        }
    }

    /// A sample from one of perf's rings, with perf's copy of the stack.
    pub(crate) fn copied(time: u64, sample: &StackSample<'a>, cause: Cause) -> Self {
        let user_stack = match sample.user {
            None => UserStack::Absent,
            Some((_, registers))
                if sample.in_kernel && is_between_programs(&registers, sample.stack) =>
            {
                UserStack::Absent
            }
            Some((pc, _)) if !sample.is_64_bit => UserStack::Not64Bit(pc),
            Some((pc, registers)) => UserStack::Copied(Box::new(CopiedStack {
                pc,
                registers,
                stack: StackCopy::of(registers.sp(), sample.stack),
                shadow: None,
                readings: Readings::default(),
            })),
        };
        Self {
            time,
            task: sample.task,
            cause,
            kernel_frames: KernelFrames::Addresses(sample.kernel_frames.into()),
            user_stack,
        }
    }
}

/// Whether a thread in the kernel has no user stack to go with its saved registers: it is an
/// io_uring worker, or it is in a system call with no memory at its stack pointer, as in exec and
/// exit.
fn is_between_programs(registers: &Registers, stack: &[u8]) -> bool {
    registers.sp() == 0 || stack.is_empty() && is_in_system_call(registers)
}

/// The kernel sets rax to `-ENOSYS` on entering any system call.
#[cfg(target_arch = "x86_64")]
fn is_in_system_call(registers: &Registers) -> bool {
    const RAX: usize = 0;
    registers.values[RAX].cast_signed() == -i64::from(nix::libc::ENOSYS)
}

/// arm64 has no sign of a system call as such, but leaves its number in x8.
#[cfg(target_arch = "aarch64")]
fn is_in_system_call(registers: &Registers) -> bool {
    use nix::libc::{SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group};
    const X8: usize = 8;
    [SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group]
        .contains(&registers.values[X8].cast_signed())
}
