//! Decodes the FDEs of `.eh_frame` that have the form which compilers write, several times faster
//! than gimli does. Any other record, damaged ones included, is left to gimli.

use std::ops::Range;

use gimli::{CallFrameInstruction as Op, CommonInformationEntry, DwEhPe, Register};

use super::Bytes;

/// `DW_EH_PE_pcrel | DW_EH_PE_sdata4`
const ADDRESS_ENCODING: DwEhPe = DwEhPe(0x1b);

pub(super) struct Fde<'a> {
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
        let (header, rest) = rest
            .get(..u32::from_le_bytes(*length) as usize)?
            .split_at_checked(12)?;
        let [cie, start, size] =
            [0, 1, 2].map(|field| i32::from_le_bytes(header.as_chunks().0[field]));
        let start = address
            .wrapping_add(offset as u64 + 8)
            .checked_add_signed(start.into())?;
        let [augmentation @ ..0x80, rest @ ..] = rest else {
            return None;
        };
        Some(Self {
            cie: (offset + 4).checked_sub(cie.try_into().ok().filter(|&distance| distance > 0)?)?,
            addresses: start..start.checked_add(size.try_into().ok()?)?,
            instructions: Instructions(rest.get(usize::from(*augmentation)..)?),
        })
    }
}

pub(super) fn suits(cie: &CommonInformationEntry<Bytes<'_>>) -> bool {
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
        let register = Register((opcode & 0x3f).into());
        Some(Some(match opcode {
            0x40..0x80 => Op::AdvanceLoc {
                delta: register.0.into(),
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
        match self.bytes()? {
            [low @ ..0x80] => Some(low.into()),
            [low] => self
                .bytes()
                .filter(|&[high]| high < 0x80)
                .map(|[high]| u64::from(low & 0x7f) | u64::from(high) << 7),
        }
    }

    #[inline(always)]
    fn register(&mut self) -> Option<Register> {
        self.number().map(|number| Register(number as u16))
    }
}
