//! A file's pointers to itself, as they are once it is loaded.

use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};

use crate::{Elf, VirtualAddress};

impl Elf {
    /// Fills in the pointers in `data`, which was read from `address`. lld leaves the words of a
    /// position-independent file zero, and keeps their values in relative relocations alone.
    pub fn relocate(&self, VirtualAddress(address): VirtualAddress, data: &mut [u8]) {
        let Ok(Some(relocations)) = self.section_data(".rela.dyn") else {
            return;
        };
        let (words, _) = relocations.as_chunks::<8>();
        let (relocations, _) = words.as_chunks();
        for &[place, kind, value] in relocations {
            let kind = u64::from_le_bytes(kind);
            let is_relative =
                kind == R_X86_64_RELATIVE.0.into() || kind == R_AARCH64_RELATIVE.0.into();
            let offset = u64::from_le_bytes(place).wrapping_sub(address) as usize;
            if is_relative
                && let Some(rest) = data.get_mut(offset..)
                && let Some(word) = rest.first_chunk_mut()
            {
                *word = value;
            }
        }
    }
}
