//! What the replay must know of each architecture. None of it is taken from the walkers, whose own
//! knowledge is under test.

use unspool_elf::Arch;
use unspool_unwind::{Aarch64, Abi, Architecture, X86_64};

/// An architecture whose stacks can be replayed, on any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// arm64, with pointer authentication and scalable vectors.
    Aarch64,
}

/// A thread's program counter and general registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadState {
    /// The address of its next instruction.
    pub pc: u64,
    /// By DWARF number.
    pub registers: Vec<u64>,
}

/// The DWARF numbers of x86-64's registers, in the order of gdb's remote protocol.
const X86_64_GDB_ORDER: [usize; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
/// The same, in the order of the start of Linux's `struct pt_regs`.
const X86_64_KERNEL_ORDER: [usize; 15] = [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5];
const X86_64_USER_CODE_SEGMENT: u64 = 0x33;
const X86_64_USER_STACK_SEGMENT: u64 = 0x2b;

impl Machine {
    /// The one that the walkers know as `A`.
    pub fn of<A: Architecture>() -> Self {
        match A::ABI.arch {
            Arch::X86_64 => Self::X86_64,
            Arch::Aarch64 => Self::Aarch64,
            Arch::Other => unreachable!("no other architecture is walked"),
        }
    }

    /// Its name in the names of compilers and emulators, and in `bpf/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// What the user walker and the encoding of tables know of it.
    pub fn abi(self) -> &'static Abi {
        match self {
            Self::X86_64 => X86_64::ABI,
            Self::Aarch64 => Aarch64::ABI,
        }
    }

    /// How many general registers it has.
    pub fn register_count(self) -> usize {
        match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
        }
    }

    /// The DWARF number of the stack pointer.
    pub fn sp(self) -> usize {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    /// The DWARF number of the frame pointer.
    pub fn fp(self) -> usize {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
        }
    }

    /// The bits of a return address that are no authentication code.
    pub fn code_mask(self) -> u64 {
        match self {
            Self::X86_64 => u64::MAX,
            Self::Aarch64 => (1 << 48) - 1,
        }
    }

    /// The length of the scalable vectors of the programs that are recorded.
    pub fn vector_bytes(self) -> u64 {
        match self {
            Self::X86_64 => 0,
            Self::Aarch64 => 32,
        }
    }

    /// The instruction that makes a system call.
    pub(crate) fn system_call(self) -> &'static [u8] {
        match self {
            Self::X86_64 => &[0x0f, 0x05],
            Self::Aarch64 => &[0x01, 0x00, 0x00, 0xd4],
        }
    }

    /// Reads the words of the answer to gdb's `g`, in which the pc follows the general registers.
    pub(crate) fn state_from_gdb(self, words: &[u64]) -> ThreadState {
        let count = self.register_count();
        let mut registers = words[..count].to_vec();
        if self == Self::X86_64 {
            for (place, number) in X86_64_GDB_ORDER.into_iter().enumerate() {
                registers[number] = words[place];
            }
        }
        ThreadState {
            pc: words[count],
            registers,
        }
    }

    /// The words in which Linux saves the registers of a 64-bit thread that leaves user mode.
    pub fn saved_by_kernel(self, state: &ThreadState) -> Vec<u64> {
        match self {
            Self::X86_64 => {
                let mut words = X86_64_KERNEL_ORDER
                    .map(|number| state.registers[number])
                    .to_vec();
                let no_system_call = u64::MAX;
                let flags = 0;
                words.extend([
                    no_system_call,
                    state.pc,
                    X86_64_USER_CODE_SEGMENT,
                    flags,
                    state.registers[self.sp()],
                    X86_64_USER_STACK_SEGMENT,
                ]);
                words
            }
            Self::Aarch64 => {
                let user_level = 0;
                let mut words = state.registers.clone();
                words.extend([state.pc, user_level]);
                words
            }
        }
    }
}
