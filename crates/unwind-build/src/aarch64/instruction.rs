//! Decodes an A64 instruction as far as unwinding needs: where it leads, and what it does to
//! general registers. The groups and their fields are those of the Arm Architecture Reference
//! Manual, chapter C4.

use unspool_unwind::Register;
use unspool_unwind::aarch64::SP;

use crate::instructions::Flow;

pub(super) const NOP: u32 = 0xd503_201f;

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

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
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

    fn writes_lowest(self) -> Instruction {
        self.register(0)
            .map_or(Instruction::Other, Instruction::Write)
    }
}

impl Instruction {
    pub(super) fn decode(word: u32, address: u64) -> Self {
        let word = Word(word);
        let sets_flags = word.bit(29);
        match word.field(25, 4) {
            0b0000 if word.is(0xffff_0000, 0) => Self::Transfer(Flow::Trap),
            // SVE's `addvl` and `addpl`
            0b0010 if word.is(0xffa0_f800, 0x0420_5000) => Self::Write(word.register_or_sp(0)),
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
            0b1000 | 0b1001 | 0b0101 | 0b1101 => word.writes_lowest(),
            0b1010 | 0b1011 => branch_or_system(word, address),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
            // `fmov`, `fcvt` and `umov` to a general register
            0b1111
                if word.is(0x5f20_fc00, 0x1e20_0000) && ![2, 3, 7].contains(&word.field(16, 3)) =>
            {
                word.writes_lowest()
            }
            0b0111 if word.is(0xbfe0_ec00, 0x0e00_2c00) => word.writes_lowest(),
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
    let target =
        |lowest, bits| address.wrapping_add_signed(4 * i64::from(word.signed(lowest, bits)));
    Instruction::Transfer(match word {
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        _ if word.is(0x7e00_0000, 0x3400_0000) || word.is(0xff00_0000, 0x5400_0000) => {
            Flow::Branch(target(5, 19))
        }
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        // With or without authentication.
        _ if word.is(0xfe1f_0000, 0xd61f_0000) => match word.field(21, 3) {
            1 => Flow::Call(None),
            2 if word.field(5, 5) >= 30 => Flow::Return,
            _ => Flow::JumpIndirect,
        },
        // `brk` and `hlt`
        _ if word.is(0xffe0_0000, 0xd420_0000) || word.is(0xffe0_0000, 0xd440_0000) => Flow::Trap,
        _ if word.is(0xffe0_001f, 0xd400_0001) => return Instruction::SystemCall,
        // `mrs`
        _ if word.is(0xfff0_0000, 0xd530_0000) => return word.writes_lowest(),
        _ => return Instruction::Other,
    })
}

fn load_or_store(word: Word) -> Instruction {
    let (is_vector, size, base) = (word.bit(26), word.field(30, 2), word.register_or_sp(5));
    let general = |lowest| word.register(lowest).filter(|_| !is_vector);
    // Mode 1 moves the base after the access, and mode 3 before.
    let access = |is_load, registers, is_whole, amount, mode| {
        let (offset, advance) = (
            if mode == 1 { 0 } else { amount },
            if mode & 1 == 1 { amount } else { 0 },
        );
        Instruction::Access(Access {
            is_load,
            registers,
            is_whole,
            base,
            offset,
            advance,
        })
    };
    let operation = word.field(22, 2);
    let is_prefetch = !is_vector && size == 3 && operation == 2;
    let single = [general(0).filter(|_| !is_prefetch), None];
    match word {
        _ if word.is(0x3a00_0000, 0x2800_0000) => {
            let amount = word.signed(15, 7) << (2 + if is_vector { size } else { size / 2 });
            access(
                word.bit(22),
                [general(0), general(10)],
                size == 2,
                amount,
                word.field(23, 2),
            )
        }
        _ if word.is(0x3b00_0000, 0x3900_0000) => access(
            operation != 0,
            single,
            size == 3,
            (word.field(10, 12) << size) as i32,
            0,
        ),
        _ if word.is(0x3b20_0000, 0x3800_0000) => access(
            operation != 0,
            single,
            size == 3,
            word.signed(12, 9),
            word.field(10, 2),
        ),
        // Vector structures that move their base.
        _ if word.is(0xbe80_0000, 0x0c80_0000) => Instruction::Write(base),
        _ if is_vector || is_prefetch => Instruction::Other,
        // Literals, atomics, and loads by any other form of address.
        _ if word.is(0x3b00_0000, 0x1800_0000)
            || word.is(0x3b20_0c00, 0x3820_0000)
            || operation != 0 =>
        {
            word.writes_lowest()
        }
        _ => Instruction::Other,
    }
}
