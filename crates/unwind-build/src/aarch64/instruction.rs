//! Decodes an A64 instruction as far as unwinding needs: where it leads, and what it does to
//! general registers. The groups and their fields are those of the Arm Architecture Reference
//! Manual, chapter C4.

use unspool_unwind::Register;
use unspool_unwind::aarch64::SP;

use crate::instructions::Flow;

pub(super) const NOP: u32 = 0xd503_201f;

/// The modes of a load or store that move its base: after the access, and before it.
const POST_INDEX: u32 = 1;
const PRE_INDEX: u32 = 3;

/// Whether `word` is what the space between functions is filled with.
pub(super) fn is_filler(word: u32) -> bool {
    word == 0 || word == NOP
}

/// The instructions of `code`, not decoded.
pub(super) fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// The instructions of `code`, which lies at `start`, with their addresses.
pub(super) fn decode(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Instruction)> {
    words(code).zip(0..).map(move |(word, index)| {
        let address = start.wrapping_add(4 * index);
        (address, Instruction::decode(word, address))
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Instruction {
    Transfer(Flow),
    /// `to = from + amount`
    Add {
        to: Register,
        from: Register,
        amount: i32,
    },
    /// `sp += sign * by`
    MoveSp {
        by: Register,
        sign: i32,
    },
    /// `to = value`
    Constant {
        to: Register,
        value: i32,
    },
    Access(Access),
    /// It puts anything else in this register.
    Write(Register),
    SystemCall,
    Other,
}

/// A load or store at `base + offset`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) is_load: bool,
    /// The general registers that it moves.
    pub(super) registers: [Option<Register>; 2],
    /// It moves all 64 bits of each.
    pub(super) is_whole: bool,
    pub(super) base: Register,
    pub(super) offset: i32,
    /// What it then adds to `base`.
    pub(super) advance: i32,
}

impl Access {
    /// Each general register that it moves, with the offset of its place from `base`.
    pub(super) fn moved(self) -> impl Iterator<Item = (Register, i32)> {
        let [first, second] = self.registers;
        let first = first.map(|register| (register, self.offset));
        let second = second.map(|register| (register, self.offset + 8));
        first.into_iter().chain(second)
    }

    /// Gives it the `amount` of its instruction, whose two bits of `mode` say how that is used.
    fn indexed(mut self, amount: i32, mode: u32) -> Self {
        match mode {
            POST_INDEX => self.advance = amount,
            PRE_INDEX => {
                self.offset = amount;
                self.advance = amount;
            }
            _ => self.offset = amount,
        }
        self
    }
}

/// An instruction's 32 bits. Its fields are named by their lowest bit.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    /// Whether the bits of `mask` have this value.
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, lowest: u32, bits: u32) -> u32 {
        self.0 >> lowest & ((1 << bits) - 1)
    }

    fn bit(self, number: u32) -> bool {
        self.field(number, 1) == 1
    }

    fn signed(self, lowest: u32, bits: u32) -> i32 {
        (self.0 << (32 - lowest - bits)) as i32 >> (32 - bits)
    }

    /// A register where number 31 is the stack pointer.
    fn register_or_sp(self, lowest: u32) -> Register {
        Register(self.field(lowest, 5) as u8)
    }

    /// One where it is the zero register.
    fn register(self, lowest: u32) -> Option<Register> {
        Some(self.register_or_sp(lowest)).filter(|&register| register != SP)
    }

    /// An instruction that overwrites the register in its lowest bits, where most have their
    /// destination.
    fn writes_destination(self) -> Instruction {
        self.register(0)
            .map_or(Instruction::Other, Instruction::Write)
    }
}

impl Instruction {
    pub(super) fn decode(word: u32, address: u64) -> Self {
        let word = Word(word);
        let sets_flags = word.bit(29);
        match word.field(25, 4) {
            // `udf`
            0b0000 if word.is(0xffff_0000, 0) => Self::Transfer(Flow::Trap),
            // SVE's `addvl` and `addpl`
            0b0010 if word.is(0xffa0_f800, 0x0420_5000) => Self::Write(word.register_or_sp(0)),
            // `add` and `sub` of a constant
            0b1000 if word.is(0xbf80_0000, 0x9100_0000) => {
                let amount = (word.field(10, 12) << (12 * word.field(22, 1))) as i32;
                let amount = if word.bit(30) { -amount } else { amount };
                Self::Add {
                    to: word.register_or_sp(0),
                    from: word.register_or_sp(5),
                    amount,
                }
            }
            // `movz`, and `add` or `sub` of a whole register, as in the prologue of a large frame
            0b1001 if word.is(0x7fe0_0000, 0x5280_0000) && word.register(0).is_some() => {
                Self::Constant {
                    to: word.register_or_sp(0),
                    value: word.field(5, 16) as i32,
                }
            }
            0b0101 if word.is(0xbfe0_ffff, 0x8b20_63ff) => Self::MoveSp {
                by: word.register_or_sp(16),
                sign: if word.bit(30) { -1 } else { 1 },
            },
            // Logic with a constant, and arithmetic with an extended register, can write sp.
            0b1001 if word.is(0x1f80_0000, 0x1200_0000) && word.field(29, 2) != 3 => {
                Self::Write(word.register_or_sp(0))
            }
            0b0101 if word.is(0x1fe0_0000, 0x0b20_0000) && !sets_flags => {
                Self::Write(word.register_or_sp(0))
            }
            // Conditional comparisons have flags in place of a destination.
            0b1101 if word.is(0x1fe0_0000, 0x1a40_0000) => Self::Other,
            // All other arithmetic and logic
            0b1000 | 0b1001 | 0b0101 | 0b1101 => word.writes_destination(),
            0b1010 | 0b1011 => branch_or_system(word, address),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
            // `fmov`, `fcvt` and `umov` to a general register
            0b1111
                if word.is(0x5f20_fc00, 0x1e20_0000) && ![2, 3, 7].contains(&word.field(16, 3)) =>
            {
                word.writes_destination()
            }
            0b0111 if word.is(0xbfe0_ec00, 0x0e00_2c00) => word.writes_destination(),
            _ => Self::Other,
        }
    }

    pub(super) fn flow(self) -> Flow {
        if let Self::Transfer(flow) = self {
            flow
        } else {
            Flow::Next
        }
    }
}

fn branch_or_system(word: Word, address: u64) -> Instruction {
    if let Some(flow) = transfer(word, address) {
        Instruction::Transfer(flow)
    } else if word.is(0xffe0_001f, 0xd400_0001) {
        // `svc`
        Instruction::SystemCall
    } else if word.is(0xfff0_0000, 0xd530_0000) {
        // `mrs`
        word.writes_destination()
    } else {
        Instruction::Other
    }
}

/// Where a branch or a trap at `address` leads.
fn transfer(word: Word, address: u64) -> Option<Flow> {
    let target =
        |lowest, bits| address.wrapping_add_signed(4 * i64::from(word.signed(lowest, bits)));
    let flow = if word.is(0xfc00_0000, 0x1400_0000) {
        // `b`
        Flow::Jump(target(0, 26))
    } else if word.is(0xfc00_0000, 0x9400_0000) {
        // `bl`
        Flow::Call(Some(target(0, 26)))
    } else if word.is(0x7e00_0000, 0x3400_0000) || word.is(0xff00_0000, 0x5400_0000) {
        // `cbz`, `cbnz` and `b.cond`
        Flow::Branch(target(5, 19))
    } else if word.is(0x7e00_0000, 0x3600_0000) {
        // `tbz` and `tbnz`
        Flow::Branch(target(5, 14))
    } else if word.is(0xfe1f_0000, 0xd61f_0000) {
        // `blr`, `ret` and `br`, with or without authentication. A `ret` through another register
        // than the link register is a jump.
        match word.field(21, 3) {
            1 => Flow::Call(None),
            2 if word.field(5, 5) >= 30 => Flow::Return,
            _ => Flow::JumpIndirect,
        }
    } else if word.is(0xffe0_0000, 0xd420_0000) || word.is(0xffe0_0000, 0xd440_0000) {
        // `brk` and `hlt`
        Flow::Trap
    } else {
        return None;
    };
    Some(flow)
}

fn load_or_store(word: Word) -> Instruction {
    let is_vector = word.bit(26);
    let size = word.field(30, 2);
    let base = word.register_or_sp(5);
    let general = |lowest| {
        if is_vector {
            None
        } else {
            word.register(lowest)
        }
    };

    // `ldp` and `stp`
    if word.is(0x3a00_0000, 0x2800_0000) {
        let pair = Access {
            is_load: word.bit(22),
            registers: [general(0), general(10)],
            is_whole: size == 2,
            base,
            offset: 0,
            advance: 0,
        };
        let scale = if is_vector { 2 + size } else { 2 + size / 2 };
        return Instruction::Access(pair.indexed(word.signed(15, 7) << scale, word.field(23, 2)));
    }

    let operation = word.field(22, 2);
    let is_load = operation != 0;
    let is_prefetch = !is_vector && size == 3 && operation == 2;
    let single = Access {
        is_load,
        registers: [if is_prefetch { None } else { general(0) }, None],
        is_whole: size == 3,
        base,
        offset: 0,
        advance: 0,
    };
    let is_literal = word.is(0x3b00_0000, 0x1800_0000);
    let is_atomic = word.is(0x3b20_0c00, 0x3820_0000);
    if word.is(0x3b00_0000, 0x3900_0000) {
        // `ldr` and `str` with an offset in units of their size
        let offset = (word.field(10, 12) << size) as i32;
        Instruction::Access(Access { offset, ..single })
    } else if word.is(0x3b20_0000, 0x3800_0000) {
        // The same with an offset in bytes
        Instruction::Access(single.indexed(word.signed(12, 9), word.field(10, 2)))
    } else if word.is(0xbe80_0000, 0x0c80_0000) {
        // Vector structures that move their base
        Instruction::Write(base)
    } else if is_vector || is_prefetch {
        Instruction::Other
    } else if is_load || is_literal || is_atomic {
        word.writes_destination()
    } else {
        Instruction::Other
    }
}
