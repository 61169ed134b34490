//! What differs between architectures. Tables are compiled for either on any host; stacks are
//! walked on the host's.

use std::ops::Range;

use unspool_elf::Arch;

use crate::retrace::Decoded;
use crate::sources::gaps::Infer;
use crate::sources::go::Decoder;
use crate::{Register, Rule, Step, Unframed, aarch64, x86_64};

/// The architecture that this program runs on.
pub const HOST: &Abi = if cfg!(target_arch = "aarch64") {
    &aarch64::ABI
} else {
    &x86_64::ABI
};

/// The most bytes that [`Abi::ends_with_call`] looks at.
pub(crate) const LONGEST_CALL: usize = 7;

/// What an architecture's calling convention and Linux fix, and how its instructions are read.
#[derive(Debug)]
pub struct Abi {
    /// The general registers, by DWARF number.
    pub names: &'static [&'static str],
    /// The stack pointer.
    pub sp: Register,
    /// The frame pointer.
    pub fp: Register,
    /// The register of [`Step::extra`].
    pub extra: Register,
    /// A call leaves its return address in `extra`, and not on the stack.
    pub(crate) has_link_register: bool,
    /// Where a call passes its first two arguments.
    pub(crate) arguments: [Register; 2],
    /// Where Go code keeps the running goroutine.
    pub(crate) goroutine: Register,
    /// The program counter's DWARF number.
    pub(crate) pc_number: u16,
    /// The DWARF number of the length of scalable vectors.
    pub(crate) vector_length_number: Option<u16>,
    /// The instruction that makes a system call.
    pub(crate) system_call: &'static [u8],
    /// How far below the stack pointer a signal handler leaves memory alone.
    pub(crate) red_zone: u64,
    /// How far above the stack pointer a signal frame has its registers, and their order there. The
    /// pc follows.
    pub(crate) signal_registers: (u64, &'static [u8]),
    /// SFrame's number for it.
    pub(crate) sframe_number: u8,

    /// The rule at a function's first instruction.
    pub entry: Step,
    /// The rule in a function whose frame pointer points to the caller's, with the return address
    /// above.
    pub(crate) frame_pointer: Step,
    /// Classifies a step that a file states.
    pub(crate) checked: fn(Step) -> Rule,
    /// The bits of a return address that are no authentication code, on the running machine.
    pub code_mask: fn() -> u64,

    /// Whether the last bytes of some code are a call.
    pub(crate) ends_with_call: fn(&[u8]) -> bool,
    /// Whether they are an instruction that nothing runs on from, or padding.
    pub(crate) ends_flow: fn(&[u8]) -> bool,
    /// Whether they could be a conditional jump.
    pub(crate) ends_with_condition: fn(&[u8]) -> bool,
    /// Whether a function starts by using a register that no caller passes, and that a stack's
    /// maker must have set.
    pub(crate) starts_trampoline: fn(&[u8]) -> bool,
    /// The length of the no-ops and filler at the start of some code.
    pub(crate) padding_length: fn(&[u8]) -> usize,
    /// Where each instruction of some code, which lies at an address, is and leads, up to the first
    /// invalid one.
    pub(crate) flow: fn(&[u8], u64) -> Flows,
    /// The first instruction of some code, which lies at an address, with all that it does to a
    /// frame.
    pub(crate) decode: fn(&[u8], u64) -> Option<Decoded>,
    /// See [`Unframed::of`].
    pub(crate) unframed: fn(&[u8]) -> Option<Unframed>,
    /// Starts to deduce rules for a file with this entry point.
    pub(crate) inference: fn(u64) -> Box<dyn Infer>,
    pub(crate) go: Decoder,
}

pub(crate) type Flows = Vec<(Range<u64>, Flow)>;

/// Where an instruction leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// With its target, if it states one.
    Call(Option<u64>),
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    JumpIndirect,
    Return,
    Trap,
}

impl Abi {
    /// Where a system call leaves its result: rax, or x0.
    pub(crate) const RESULT: Register = Register(0);

    /// That of a file's architecture, if we unwind it.
    pub fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86_64::ABI),
            Arch::Aarch64 => Some(&aarch64::ABI),
            Arch::Other => None,
        }
    }

    /// The general register with this DWARF number.
    pub(crate) fn general(&self, number: u16) -> Option<Register> {
        (usize::from(number) < self.names.len()).then_some(Register(number as u8))
    }
}
