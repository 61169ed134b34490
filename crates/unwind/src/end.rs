//! How a walk ends: at the root of its stack, or cut short for a reason.

/// The most user frames in a stack.
pub const MAX_FRAMES: usize = 1024;

/// Why a stack does not reach its root. The kernel walker uses the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Cut {
    /// The code has no rule, and the frame pointer failed its checks.
    NoRule = 1,
    /// The rule is [`Rule::Unsupported`](crate::Rule::Unsupported).
    UnsupportedRule,
    /// The rule is [`Rule::Invalid`](crate::Rule::Invalid).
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
    /// The rule is [`Rule::NonLocalJump`](crate::Rule::NonLocalJump).
    NonLocalJump,
    /// An interpreter's own list of frames ends before the native stack does.
    UnlinkedCallers,
    /// A virtual thread has its outer frames on the heap, and they could not be read.
    CallersOnHeap,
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
            Self::CallersOnHeap => "callers on the heap",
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
