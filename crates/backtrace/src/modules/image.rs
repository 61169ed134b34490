//! An ELF file as it is mapped in this process.
//!
//! What it gives has the lifetime of the program. For a library that can be unloaded, that is true
//! only while one of its frames is on the caller's stack, or the caller otherwise keeps it loaded.

use std::ops::Range;
use std::ptr;

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_R, PF_X, PT_LOAD};
use object::LittleEndian as LE;
use object::read::elf::NoteIterator;
use unspool_elf::embedded::Embedded;

use crate::system::{PAGE, auxiliary, is_readable, load};

#[derive(Clone, Copy)]
pub(crate) struct Image {
    /// What is added to the addresses that the linker gave.
    pub(crate) bias: u64,
    pub(crate) headers: &'static [Elf64_Phdr],
}

/// # Safety
///
/// So many values are mapped at `address`, which is aligned for them, and do not change.
unsafe fn slice_at<T>(address: u64, count: u64) -> &'static [T] {
    // SAFETY: the caller says so.
    unsafe {
        std::slice::from_raw_parts(
            ptr::with_exposed_provenance(address as usize),
            count as usize,
        )
    }
}

impl Image {
    pub(super) fn of_program() -> Option<Self> {
        let address = auxiliary(libc::AT_PHDR);
        if address == 0 {
            return None;
        }
        // SAFETY: the kernel has mapped them there.
        let headers: &[Elf64_Phdr] = unsafe { slice_at(address, auxiliary(libc::AT_PHNUM)) };
        match headers.iter().find(|header| header.p_type == libc::PT_PHDR) {
            Some(own) => Some(Self {
                bias: address.wrapping_sub(own.p_vaddr),
                headers,
            }),
            None => Self::with_headers(address / PAGE * PAGE, headers),
        }
    }

    /// The file whose first page is at `start`.
    ///
    /// # Safety
    ///
    /// That page can be read.
    pub(super) unsafe fn at(start: u64) -> Option<Self> {
        // SAFETY: the caller says so.
        let header: Elf64_Ehdr = unsafe { load(start) };
        let size = u64::from(header.e_phnum) * size_of::<Elf64_Phdr>() as u64;
        let address = start.checked_add(header.e_phoff)?;
        // `patchelf` moves the headers out of the first page.
        let is_mapped =
            || header.e_phoff.saturating_add(size) <= PAGE || is_readable(address, size);
        if !header.e_ident.starts_with(b"\x7fELF") || address % 8 != 0 || !is_mapped() {
            return None;
        }
        // SAFETY: as has just been checked.
        Self::with_headers(start, unsafe { slice_at(address, header.e_phnum.into()) })
    }

    fn with_headers(start: u64, headers: &'static [Elf64_Phdr]) -> Option<Self> {
        let is_first = |header: &&Elf64_Phdr| header.p_type == PT_LOAD && header.p_offset == 0;
        Some(Self {
            bias: start.wrapping_sub(headers.iter().find(is_first)?.p_vaddr),
            headers,
        })
    }

    pub(super) fn header(&self, kind: u32) -> Option<&'static Elf64_Phdr> {
        self.headers.iter().find(|header| header.p_type == kind)
    }

    fn loads(&self) -> impl Iterator<Item = &'static Elf64_Phdr> + use<> {
        self.headers
            .iter()
            .filter(|header| header.p_type == PT_LOAD)
    }

    pub(super) fn addresses_of(&self, header: &Elf64_Phdr) -> Range<u64> {
        let start = self.bias.wrapping_add(header.p_vaddr);
        start..start.saturating_add(header.p_filesz)
    }

    /// From the start of its first segment to the end of its last.
    pub(crate) fn addresses(&self) -> Range<u64> {
        let start = self
            .loads()
            .next()
            .map_or(0, |first| self.addresses_of(first).start);
        start
            ..self
                .loads()
                .last()
                .map_or(0, |last| self.addresses_of(last).end)
    }

    fn load_at(&self, address: u64) -> Option<&'static Elf64_Phdr> {
        self.loads()
            .find(|load| self.addresses_of(load).contains(&address))
    }

    pub(crate) fn has_code_at(&self, address: u64) -> bool {
        self.load_at(address)
            .is_some_and(|load| load.p_flags & PF_X != 0)
    }

    /// Some address of its code.
    pub(crate) fn first_code(&self) -> Option<u64> {
        let code = self.loads().find(|load| load.p_flags & PF_X != 0)?;
        Some(self.addresses_of(code).start)
    }

    /// Where the byte at `address` is in the file.
    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        let load = self.load_at(address)?;
        Some(load.p_offset + (address - self.addresses_of(load).start))
    }

    /// The segment that holds `address`, split there.
    pub(crate) fn split_at(&self, address: u64) -> Option<(&'static [u8], &'static [u8])> {
        let load = self
            .load_at(address)
            .filter(|load| load.p_flags & PF_R != 0)?;
        let start = self.addresses_of(load).start;
        // SAFETY: the loader has mapped it so.
        let bytes = unsafe { slice_at(start, load.p_filesz) };
        Some(bytes.split_at((address - start) as usize))
    }

    pub(super) fn contents_of(&self, header: &Elf64_Phdr) -> Option<&'static [u8]> {
        let (_, from) = self.split_at(self.addresses_of(header).start)?;
        from.get(..header.p_filesz as usize)
    }

    pub(crate) fn build_id(&self) -> Option<&'static [u8]> {
        for header in self
            .headers
            .iter()
            .filter(|header| header.p_type == libc::PT_NOTE)
        {
            let bytes = self.contents_of(header).unwrap_or_default();
            let notes =
                NoteIterator::<object::elf::FileHeader64<LE>>::new(LE, header.p_align, bytes);
            for note in notes.into_iter().flatten().map_while(Result::ok) {
                if note.name() == b"GNU" && note.n_type(LE) == object::elf::NT_GNU_BUILD_ID {
                    return Some(note.desc());
                }
            }
        }
        None
    }

    /// Its `.unspool` section.
    pub(crate) fn embedded(&self) -> Option<Embedded<'static>> {
        let mut read_only = self
            .loads()
            .filter(|load| load.p_flags == PF_R && load.p_offset != 0);
        read_only.find_map(|load| Embedded::parse(self.contents_of(load)?).ok())
    }
}
