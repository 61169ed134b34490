//! The user walker: it finishes what the kernel walker hands off, replaces it where BPF is not
//! allowed, and is the reference that it is tested against.

mod registers;
mod step;
mod vet;

pub use registers::Registers;
pub use vet::{Site, Verdict, follows_indirect_call, vet};

use crate::Rule;

/// The most user frames in a stack.
pub const MAX_FRAMES: usize = 1024;

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(pub u64);

/// One frame as a walker finds it: an address, with the top bit set if the frame was interrupted
/// there. Otherwise the address is where a callee will return to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame(pub u64);

impl Frame {
    const INTERRUPTED: u64 = 1 << 63;

    /// A frame whose next instruction is at `pc`.
    pub fn new(pc: RuntimeAddress, interrupted: bool) -> Self {
        Self(pc.0 & !Self::INTERRUPTED | if interrupted { Self::INTERRUPTED } else { 0 })
    }

    /// The address of its next instruction.
    pub fn pc(self) -> RuntimeAddress {
        RuntimeAddress(self.0 & !Self::INTERRUPTED)
    }

    /// Whether it was interrupted rather than waiting for a call to return.
    pub fn is_interrupted(self) -> bool {
        self.0 & Self::INTERRUPTED != 0
    }

    /// The address that gives its rule and name. A call can be its function's last instruction, so
    /// for a return address this is the byte before.
    pub fn lookup_address(self) -> RuntimeAddress {
        RuntimeAddress(
            self.pc()
                .0
                .saturating_sub(u64::from(!self.is_interrupted())),
        )
    }
}

/// Why a stack does not reach its root. The kernel walker uses the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Cut {
    /// The code has no rule, and the frame pointer failed its checks.
    NoRule = 1,
    /// The rule is [`Rule::Unsupported`].
    UnsupportedRule,
    /// The rule is [`Rule::Invalid`].
    InvalidRule,
    /// The rule needs a register that a callee did not give back.
    LostRegister,
    /// The rule points to memory that is not there.
    UnreadableStack,
    /// The rule gave something that no call pushed.
    BadReturnAddress,
    /// The stack has more than [`MAX_FRAMES`] frames.
    TooDeep,
    /// The process is not a 64-bit one.
    Not64Bit,
    /// The rule points to memory outside the copy of the stack.
    StackNotCopied,
    /// The interrupted code is in no mapping that we know.
    UnknownMapping,
    /// The kernel walked with mappings that had just changed.
    MappingChanged,
    /// The code's file could not be opened or read.
    UnreadableFile,
    /// The sample could not wait for a table.
    Overloaded,
    /// Generated code was interrupted while it made or took down its frame, and its caller cannot
    /// be found.
    HalfBuiltFrame,
    /// The length of a wait is known, but no stack was taken.
    WaitNotSampled,
    /// The rule is [`Rule::NonLocalJump`].
    NonLocalJump,
    /// An interpreter's own list of frames ends before the native stack does.
    UnlinkedCallers,
}

impl Cut {
    /// The words that users see.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoRule => "no unwind information",
            Self::UnsupportedRule => "unsupported unwind rule",
            Self::InvalidRule => "invalid unwind rule",
            Self::LostRegister => "register not recovered",
            Self::UnreadableStack => "unreadable stack",
            Self::BadReturnAddress => "bad return address",
            Self::TooDeep => "over 1024 frames",
            Self::Not64Bit => "32-bit process",
            Self::StackNotCopied => "stack not copied",
            Self::UnknownMapping => "unknown mapping",
            Self::MappingChanged => "mapping changed",
            Self::UnreadableFile => "unreadable file",
            Self::Overloaded => "profiler overloaded",
            Self::HalfBuiltFrame => "half-built frame",
            Self::WaitNotSampled => "wait not sampled",
            Self::NonLocalJump => "non-local jump",
            Self::UnlinkedCallers => "interpreter lost its callers",
        }
    }
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// At a frame that is known to have no caller.
    Root,
    /// Anywhere else.
    Cut(Cut),
}

/// The memory of the thread being walked.
pub trait Memory {
    /// The eight bytes at `address`, or why they cannot be had.
    fn read(&self, address: RuntimeAddress) -> Result<u64, Cut>;
}

/// A walk in progress.
#[derive(Clone, Debug)]
pub struct Walk {
    /// The frames so far, leaf first.
    pub frames: Vec<Frame>,
    /// The stack pointer of each, as [`Registers::sp`] gives it.
    pub stack_pointers: Vec<u64>,
    /// The registers of the last of them.
    pub registers: Registers,
}

impl Walk {
    /// A walk of a thread that was interrupted at `pc`.
    pub fn new(pc: RuntimeAddress, registers: Registers) -> Self {
        Self {
            frames: vec![Frame::new(pc, true)],
            stack_pointers: vec![registers.sp()],
            registers,
        }
    }

    /// Walks to the end. `rule_at` gives the rule at an address, or why the walk ends there. Its
    /// outer error, such as a table that is not built yet, suspends the walk, which can be run
    /// again later. The frames still need [`vet`].
    pub fn run<E>(
        &mut self,
        memory: &impl Memory,
        mut rule_at: impl FnMut(RuntimeAddress) -> Result<Result<Rule, Cut>, E>,
    ) -> Result<End, E> {
        while let Some(&frame) = self.frames.last() {
            let rule = match rule_at(frame.lookup_address())? {
                Ok(rule) => rule,
                Err(cut) => return Ok(End::Cut(cut)),
            };
            if let Err(end) = self.step(&rule, memory) {
                return Ok(end);
            }
        }
        Ok(End::Cut(Cut::UnknownMapping))
    }

    /// Adds the caller of the last frame, which has `rule`, or says how the walk ends there.
    pub fn step(&mut self, rule: &Rule, memory: &impl Memory) -> Result<(), End> {
        let &frame = self.frames.last().ok_or(End::Cut(Cut::UnknownMapping))?;
        if *rule != Rule::Root && self.frames.len() >= MAX_FRAMES {
            return Err(End::Cut(Cut::TooDeep));
        }
        self.frames
            .push(step::step(rule, frame, &mut self.registers, memory)?);
        self.stack_pointers.push(self.registers.sp());
        Ok(())
    }
}
