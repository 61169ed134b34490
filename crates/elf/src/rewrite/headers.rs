//! A file's headers, in the form in which they are written back.

use std::ops::Range;

use object::read::elf::FileHeader;
use object::{LittleEndian as LE, ReadCache, elf};

use crate::{Elf, Error, Result};

pub(super) type ProgramHeader = elf::ProgramHeader64<LE>;
pub(super) type SectionHeader = elf::SectionHeader64<LE>;

/// No address or alignment of a real file comes near this, so sums of them cannot overflow.
const MAX_ADDRESS: u64 = 1 << 48;

pub(super) struct Headers {
    pub(super) file: elf::FileHeader64<LE>,
    pub(super) programs: Vec<ProgramHeader>,
    /// In the order of [`Elf::sections`], which has their names.
    pub(super) sections: Vec<SectionHeader>,
}

pub(super) fn refusal(reason: impl Into<String>) -> Error {
    Error::Unsupported(reason.into())
}

impl Headers {
    /// Refuses a file that a rewrite could not keep whole.
    pub(super) fn read(file: &Elf) -> Result<Self> {
        let data = &ReadCache::new(file.source().cursor());
        let header = elf::FileHeader64::<LE>::parse(data)?;
        let count = usize::from(header.e_shnum.get(LE));
        if count == 0 || count != file.sections().len() || count + 1 >= elf::SHN_LORESERVE.into() {
            return Err(refusal(
                "its section headers are missing, damaged or too many",
            ));
        }
        let headers = Self {
            file: *header,
            programs: header.program_headers(LE, data)?.to_vec(),
            sections: header.section_headers(LE, data)?.to_vec(),
        };
        headers.check_ranges(file.source().size())?;
        Ok(headers)
    }

    fn check_ranges(&self, size: u64) -> Result<()> {
        let table = self.file.e_shoff.get(LE);
        let mut end = table + size_of_val(&self.sections[..]) as u64;
        let mut largest = 0;
        for program in &self.programs {
            end = end.max(offsets_of_segment(program).end);
            for number in [program.p_vaddr, program.p_memsz, program.p_align] {
                largest = largest.max(number.get(LE));
            }
        }
        for section in &self.sections {
            end = end.max(offsets_of_section(section).end);
            for number in [section.sh_addr, section.sh_addralign] {
                largest = largest.max(number.get(LE));
            }
        }
        if end > size || largest >= MAX_ADDRESS {
            let what = "a header points outside the file or the address space";
            return Err(Error::Damaged(what.into()));
        }
        // A self-extracting program finds its payload from the end of its file, as a signature is.
        if end.next_multiple_of(16) < size {
            return Err(refusal(format!(
                "{} bytes have been appended to it, which would be lost; embed before they are added",
                size - end
            )));
        }
        Ok(())
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.programs.iter().filter(|program| is_load(program))
    }

    /// Where the table of program headers is.
    pub(super) fn table_of_programs(&self) -> Range<u64> {
        let start = self.file.e_phoff.get(LE);
        start..start + size_of_val(&self.programs[..]) as u64
    }
}

pub(super) fn is_load(program: &ProgramHeader) -> bool {
    program.p_type.get(LE) == elf::PT_LOAD
}

pub(super) fn is_loaded(section: &SectionHeader) -> bool {
    section.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 != 0
}

pub(super) fn offsets_of_segment(program: &ProgramHeader) -> Range<u64> {
    let start = program.p_offset.get(LE);
    match program.p_filesz.get(LE) {
        0 => 0..0,
        size => start..start.saturating_add(size),
    }
}

/// Empty for a section with no contents in the file.
pub(super) fn offsets_of_section(section: &SectionHeader) -> Range<u64> {
    let start = section.sh_offset.get(LE);
    match section.sh_type.get(LE) {
        elf::SHT_NOBITS | elf::SHT_NULL => 0..0,
        _ => start..start.saturating_add(section.sh_size.get(LE)),
    }
}
