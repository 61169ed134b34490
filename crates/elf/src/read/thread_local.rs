//! Where a thread has the thread-local variables of a file.

use object::LittleEndian as LE;
use object::elf::{self, Rela64};

use crate::{Arch, Dynamic, Elf, SegmentKind, VirtualAddress};

/// Far more than the relocations of any interpreter.
const MAX_RELOCATION_BYTES: u64 = 64 << 20;
/// On arm64 the variables follow a control block of this size.
const CONTROL_BLOCK_BYTES: u64 = 16;

/// How to find the start of a file's thread-local variables. A slot is given by its link-time
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadLocalBlock {
    /// They start this far from the thread pointer, as an executable's do.
    Fixed(i64),
    /// The loader writes to `slot` how far from the thread pointer one of them is, which lies
    /// `variable` bytes from their start.
    #[allow(missing_docs, reason = "the variant explains its fields")]
    OffsetInSlot { slot: u64, variable: u64 },
    /// The loader writes the file's index in each thread's vector of modules to this slot.
    ModuleInSlot(u64),
    /// `slot` is the argument of a TLS descriptor. If the loader had room near the thread pointer, it is as
    /// in [`Self::OffsetInSlot`], and otherwise it points to the file's index.
    #[allow(missing_docs, reason = "the variant explains its fields")]
    DescriptorInSlot { slot: u64, variable: u64 },
}

impl ThreadLocalBlock {
    /// That of a 64-bit file, with its size. `None` if the file uses no such variable of its own.
    pub fn of(file: &Elf, dynamic: &Dynamic<'_>) -> Option<(Self, u64)> {
        let segment = file.segments(SegmentKind::ThreadLocal).next()?;
        let size = segment.memory_size;
        // Only an executable has this tag.
        if dynamic.value(elf::DT_DEBUG).is_none() {
            return Some((Self::of_library(file, dynamic)?, size));
        }
        let alignment = segment.alignment.max(1);
        let offset = match file.arch() {
            Arch::Aarch64 => CONTROL_BLOCK_BYTES.checked_next_multiple_of(alignment)?,
            _ => {
                let end = segment.address.0.checked_add(size)?;
                let aligned_end = end.checked_next_multiple_of(alignment)?;
                segment.address.0.wrapping_sub(aligned_end)
            }
        };
        Some((Self::Fixed(offset.cast_signed()), size))
    }

    fn of_library(file: &Elf, dynamic: &Dynamic<'_>) -> Option<Self> {
        for (table, size) in [
            (elf::DT_RELA, elf::DT_RELASZ),
            (elf::DT_JMPREL, elf::DT_PLTRELSZ),
        ] {
            let (Some(table), Some(size)) = (dynamic.value(table), dynamic.value(size)) else {
                continue;
            };
            let size = size.min(MAX_RELOCATION_BYTES);
            let bytes = file.read_up_to(VirtualAddress(table), size).ok()?;
            for relocation in object::pod::slice_from_all_bytes(&bytes).ok()? {
                if let Some(block) = Self::of_relocation(relocation, dynamic) {
                    return Some(block);
                }
            }
        }
        None
    }

    fn of_relocation(relocation: &Rela64<LE>, dynamic: &Dynamic<'_>) -> Option<Self> {
        let slot = relocation.r_offset.get(LE);
        // A variable of another file's tells nothing.
        let variable = || {
            let addend = relocation.r_addend.get(LE);
            match relocation.r_sym(LE, false) {
                0 => Some(addend.cast_unsigned()),
                index => Some(
                    dynamic
                        .defined_at(index.into())?
                        .wrapping_add_signed(addend),
                ),
            }
        };
        match relocation.r_type(LE, false) {
            elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => {
                variable().map(|_| Self::ModuleInSlot(slot))
            }
            elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => Some(Self::OffsetInSlot {
                slot,
                variable: variable()?,
            }),
            // A descriptor is a function and its argument.
            elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => Some(Self::DescriptorInSlot {
                slot: slot.wrapping_add(8),
                variable: variable()?,
            }),
            _ => None,
        }
    }
}
