//! The facts that differ between architectures. `x86_64.rs` and `aarch64.rs` each supply them.

use unspool_elf::Arch;

use crate::rule::{Register, Rule, Step};

/// What an architecture's calling convention and Linux fix.
#[derive(Debug)]
pub struct Abi {
    /// The architecture, as an ELF file names it.
    pub arch: Arch,
    /// The names of the general registers, by DWARF number.
    pub names: &'static [&'static str],
    /// The stack pointer.
    pub sp: Register,
    /// The frame pointer.
    pub fp: Register,
    /// The register of [`Step::extra`].
    pub extra: Register,
    /// Whether a call leaves its return address in `extra`, and not on the stack.
    pub has_link_register: bool,
    /// Where a call passes its first two arguments.
    pub arguments: [Register; 2],
    /// Where Go code keeps the running goroutine.
    pub goroutine: Register,
    /// The program counter's DWARF number.
    pub pc_number: u16,
    /// The DWARF number of the length of scalable vectors.
    pub vector_length_number: Option<u16>,
    /// The instruction that makes a system call.
    pub system_call: &'static [u8],
    /// How far below the stack pointer a signal handler leaves memory alone.
    pub red_zone: u64,
    /// Where the kernel saves the registers of code that a signal interrupts.
    pub signal_frame: SignalFrame,
    /// The number that SFrame gives the architecture.
    pub sframe_number: u8,

    /// The rule at a function's first instruction.
    pub entry: Step,
    /// The rule in a function whose frame pointer points to the caller's, with the return address
    /// above.
    pub frame_pointer: Step,
    /// Turns a step that a file states into a rule. It may prove to be a signal trampoline's,
    /// impossible, or beyond what the walkers can do.
    pub classify: fn(Step) -> Rule,
    /// The bits of a return address that are not a pointer authentication code, on the running
    /// machine.
    pub code_mask: fn() -> u64,
}

/// The general registers in the frame that the kernel pushes for a signal handler.
#[derive(Debug)]
pub struct SignalFrame {
    /// How far above the trampoline's stack pointer the first one is.
    pub offset: u64,
    /// Their DWARF numbers, in the order in which they are stored. The pc follows them.
    pub order: &'static [u8],
}

impl Abi {
    /// Where a system call leaves its result: rax, or x0.
    pub const RESULT: Register = Register(0);

    /// The general register with this DWARF number.
    pub fn general(&self, number: u16) -> Option<Register> {
        (usize::from(number) < self.names.len()).then_some(Register(number as u8))
    }
}

impl PartialEq for Abi {
    fn eq(&self, other: &Self) -> bool {
        self.arch == other.arch
    }
}

impl Eq for Abi {}
