//! USDT probes, as SystemTap's notes describe them.

use crate::{Elf, FileOffset, Result, SegmentKind, VirtualAddress};

/// `NT_STAPSDT`
const NOTE_TYPE: u32 = 3;

/// One place where a program fires a probe. A probe that was inlined has many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsdtProbe {
    /// Whose it is.
    pub provider: String,
    /// What it is called.
    pub name: String,
    /// Where its `nop` is.
    pub offset: FileOffset,
    /// A counter that the kernel raises while the probe is attached.
    pub semaphore: Option<FileOffset>,
    /// As the assembler writes operands, each after its size: `8@%rdi -4@8(%rsp)`.
    pub arguments: String,
}

impl Elf {
    /// Those of a 64-bit file. The list ends at a note that is cut short.
    pub fn usdt_probes(&self) -> Result<Vec<UsdtProbe>> {
        let notes = self.section_data(".note.stapsdt")?.unwrap_or_default();
        let mut rest = &notes[..];
        let mut probes = Vec::new();
        while self.is_64()
            && let Some((kind, description)) = next_note(&mut rest)
        {
            if kind == NOTE_TYPE {
                probes.extend(self.usdt_probe(description));
            }
        }
        Ok(probes)
    }

    /// A linker that drops a function may keep its notes, and a probe anywhere else could corrupt an
    /// instruction.
    fn has_nop_at(&self, offset: FileOffset) -> bool {
        const NOPS: [&[u8]; 4] = [&[0x90], &[0x0f, 0x1f], &[0x66], &[0x1f, 0x20, 0x03, 0xd5]];
        let is_code = self
            .segments(SegmentKind::Code)
            .any(|code| code.offsets().contains(&offset.0));
        is_code
            && NOPS.iter().any(|nop| {
                self.source()
                    .read(offset, nop.len() as u64)
                    .is_ok_and(|bytes| bytes == *nop)
            })
    }

    fn usdt_probe(&self, description: &[u8]) -> Option<UsdtProbe> {
        let (addresses, texts) = description.split_at_checked(24)?;
        let address = |index: usize| u64::from_le_bytes(addresses.as_chunks().0[index]);
        // The note has the address that this section had, in case the file has been moved since.
        let moved_by = match self.section(".stapsdt.base") {
            Some(base) if address(1) != 0 => base.address.0.wrapping_sub(address(1)),
            _ => 0,
        };
        let offset_of =
            |address: u64| self.offset_of(VirtualAddress(address.wrapping_add(moved_by)));
        let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
        Some(UsdtProbe {
            provider: texts.next()?.into(),
            name: texts.next()?.into(),
            arguments: texts.next()?.into(),
            offset: offset_of(address(0)).filter(|&offset| self.has_nop_at(offset))?,
            semaphore: match address(2) {
                0 => None,
                address => Some(offset_of(address)?),
            },
        })
    }
}

/// Takes one note, and gives its type and its description.
fn next_note<'a>(notes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let header = notes.split_off(..12)?;
    let field = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
    notes.split_off(..(field(0) as usize).next_multiple_of(4))?;
    let description = notes.split_off(..(field(1) as usize).next_multiple_of(4))?;
    Some((field(2), description))
}
