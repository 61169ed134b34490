//! Decodes the FDEs of `.eh_frame` that have the form which compilers write, several times faster
//! than gimli does. Any other record, damaged ones included, is left to gimli.

use std::ops::Range;

use gimli::{CallFrameInstruction as Op, DwEhPe, Register};

use super::Cie;

/// `DW_EH_PE_pcrel | DW_EH_PE_sdata4`
const ADDRESS_ENCODING: DwEhPe = DwEhPe(0x1b);

pub(super) struct Fde<'a> {
    /// The offset of its CIE.
    pub(super) cie: usize,
    pub(super) addresses: Range<u64>,
    pub(super) instructions: Instructions<'a>,
}

impl<'a> Fde<'a> {
    /// Reads the record at `offset` in a section that lies at `address`, as if its CIE
    /// [suits](suits) this module.
    #[inline]
    pub(super) fn read(section: &'a [u8], address: u64, offset: usize) -> Option<Self> {
        let (length, rest) = section.get(offset..)?.split_first_chunk()?;
        let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let (header, rest) = body.split_at_checked(12)?;
        let &[to_cie, to_start, size] = header.as_chunks().0 else {
            return None;
        };
        // Each of the first two counts from its own place: back to the CIE, and on to the code.
        let to_cie = usize::try_from(i32::from_le_bytes(to_cie)).ok()?;
        if to_cie == 0 {
            return None;
        }
        let start_field = address.wrapping_add(offset as u64 + 8);
        let start = start_field.checked_add_signed(i32::from_le_bytes(to_start).into())?;
        let size = u64::try_from(i32::from_le_bytes(size)).ok()?;
        // The length of the augmentation data is a LEB128 number, here of one byte.
        let [augmentation_length @ ..0x80, rest @ ..] = rest else {
            return None;
        };
        Some(Self {
            cie: (offset + 4).checked_sub(to_cie)?,
            addresses: start..start.checked_add(size)?,
            instructions: Instructions(rest.get(usize::from(*augmentation_length)..)?),
        })
    }
}

/// Whether the FDEs of `cie` have their addresses in the form that [`Fde::read`] expects.
pub(super) fn suits(cie: &Cie<'_>) -> bool {
    cie.fde_address_encoding() == Some(ADDRESS_ENCODING)
}

pub(super) struct Instructions<'a>(&'a [u8]);

impl Instructions<'_> {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The next instruction, if there is one. The outer `None` is for one that is not usual.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<Option<Op<usize>>> {
        let Some(&opcode) = self.0.split_off_first() else {
            return Some(None);
        };
        // The opcodes from 0x40 up have an operand in their low 6 bits (DWARF 5, section 7.24).
        let operand = opcode & 0x3f;
        let register = Register(operand.into());
        Some(Some(match opcode {
            0x40..0x80 => Op::AdvanceLoc {
                delta: operand.into(),
            },
            0x0e => Op::DefCfaOffset {
                offset: self.number()?,
            },
            0x80..0xc0 => Op::Offset {
                register,
                factored_offset: self.number()?,
            },
            0xc0.. => Op::Restore { register },
            0x00 => Op::Nop,
            0x02 => Op::AdvanceLoc {
                delta: u8::from_le_bytes(self.bytes()?).into(),
            },
            0x03 => Op::AdvanceLoc {
                delta: u16::from_le_bytes(self.bytes()?).into(),
            },
            0x0a => Op::RememberState,
            0x0b => Op::RestoreState,
            0x0c => Op::DefCfa {
                register: self.register()?,
                offset: self.number()?,
            },
            0x0d => Op::DefCfaRegister {
                register: self.register()?,
            },
            0x2d => Op::NegateRaState,
            _ => return None,
        }))
    }

    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    /// LEB128, of up to two bytes.
    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        let [low] = self.bytes()?;
        if low < 0x80 {
            return Some(low.into());
        }
        let [high] = self.bytes()?;
        (high < 0x80).then_some(u64::from(low & 0x7f) | u64::from(high) << 7)
    }

    #[inline(always)]
    fn register(&mut self) -> Option<Register> {
        self.number().map(|number| Register(number as u16))
    }
}
