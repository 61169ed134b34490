//! Decodes the file, program and section headers of either ELF class.

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef, elf};

use crate::{
    Arch, BuildId, Elf, Error, FileOffset, Result, Section, Segment, SegmentKind, Source,
    VirtualAddress,
};

/// More program headers, sections or bytes of notes than any linked file has.
const MAX_SEGMENTS: u32 = 1 << 10;
const MAX_SECTIONS: u32 = 1 << 18;
const MAX_NOTE_BYTES: u64 = 64 << 10;

enum Class {
    Elf32,
    Elf64,
}

fn class(source: &Source) -> Result<Class> {
    let mut ident = [0; 6];
    if source.size() < ident.len() as u64 {
        return Err(Error::NotElf);
    }
    source.read_into(FileOffset(0), &mut ident)?;
    match ident {
        [0x7f, b'E', b'L', b'F', 1, 1] => Ok(Class::Elf32),
        [0x7f, b'E', b'L', b'F', 2, 1] => Ok(Class::Elf64),
        [0x7f, b'E', b'L', b'F', ..] => Err(Error::Unsupported(
            "it is not little-endian ELF32 or ELF64".into(),
        )),
        _ => Err(Error::NotElf),
    }
}

pub(crate) fn parse(source: Source) -> Result<Elf> {
    match class(&source)? {
        Class::Elf32 => parse_class::<elf::FileHeader32<LE>>(&source),
        Class::Elf64 => parse_class::<elf::FileHeader64<LE>>(&source),
    }
}

/// The program headers alone. A loader has just read them, whereas the section headers may have to
/// come from disk.
pub(crate) fn segments(source: &Source) -> Result<Vec<Segment>> {
    fn of_class<H: FileHeader<Endian = LE>>(source: &Source) -> Result<Vec<Segment>> {
        let data = &ReadCache::new(source.cursor());
        Ok(program_headers(H::parse(data)?, data)?
            .iter()
            .filter_map(segment)
            .collect())
    }
    match class(source)? {
        Class::Elf32 => of_class::<elf::FileHeader32<LE>>(source),
        Class::Elf64 => of_class::<elf::FileHeader64<LE>>(source),
    }
}

fn program_headers<'a, H: FileHeader<Endian = LE>>(
    header: &H,
    data: impl ReadRef<'a>,
) -> Result<&'a [H::ProgramHeader]> {
    if header.phnum(LE, data)? > MAX_SEGMENTS {
        return Err(Error::Unsupported(format!(
            "it has more than {MAX_SEGMENTS} program headers"
        )));
    }
    Ok(header.program_headers(LE, data)?)
}

fn parse_class<H: FileHeader<Endian = LE>>(source: &Source) -> Result<Elf> {
    let data = &ReadCache::new(source.cursor());
    let header = H::parse(data)?;
    let programs = program_headers(header, data)?;
    let sections = match header.shnum(LE, data) {
        Ok(..=MAX_SECTIONS) => header.section_headers(LE, data).unwrap_or_default(),
        _ => &[],
    };
    let names = section_names(header, sections, data).unwrap_or_default();

    let small = |size: H::Word| size.into() <= MAX_NOTE_BYTES;
    let section_notes = sections
        .iter()
        .filter(|s| small(s.sh_size(LE)))
        .take(256)
        .map(|s| s.notes(LE, data));
    let segment_notes = programs
        .iter()
        .filter(|p| small(p.p_filesz(LE)))
        .map(|p| p.notes(LE, data));
    let build_id = section_notes
        .chain(segment_notes)
        .flatten()
        .flatten()
        .find_map(|mut notes| {
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| {
                    note.name() == b"GNU"
                        && note.n_type(LE) == elf::NT_GNU_BUILD_ID
                        && !note.desc().is_empty()
                })
                .map(|note| BuildId(note.desc().to_vec()))
        });

    Ok(Elf {
        source: source.clone(),
        arch: match (header.is_type_64(), header.e_machine(LE)) {
            (true, elf::EM_X86_64) => Arch::X86_64,
            (true, elf::EM_AARCH64) => Arch::Aarch64,
            _ => Arch::Other,
        },
        is_64: header.is_type_64(),
        entry: VirtualAddress(header.e_entry(LE).into()),
        headers_end: (size_of::<H>() + size_of_val(programs)) as u64,
        section_headers_end: header
            .e_shoff(LE)
            .into()
            .saturating_add(size_of_val(sections) as u64),
        build_id,
        segments: programs.iter().filter_map(segment).collect(),
        sections: sections
            .iter()
            .map(|header| section(header, names))
            .collect(),
    })
}

fn section_names<'a, H: FileHeader<Endian = LE>>(
    header: &H,
    sections: &[H::SectionHeader],
    data: impl ReadRef<'a>,
) -> Option<&'a [u8]> {
    let table = sections.get(header.shstrndx(LE, data).ok()? as usize)?;
    (table.sh_size(LE).into() <= 64 << 20).then(|| table.data(LE, data).ok())?
}

fn segment(header: &impl ProgramHeader<Endian = LE>) -> Option<Segment> {
    let flags = header.p_flags(LE).0;
    let kind = match header.p_type(LE) {
        elf::PT_LOAD if flags & elf::PF_X.0 != 0 => SegmentKind::Code,
        elf::PT_LOAD if flags & elf::PF_W.0 != 0 => SegmentKind::Data,
        elf::PT_LOAD => SegmentKind::ReadOnly,
        elf::PT_DYNAMIC => SegmentKind::Dynamic,
        elf::PT_GNU_EH_FRAME => SegmentKind::EhFrameHeader,
        elf::PT_GNU_SFRAME => SegmentKind::SFrame,
        _ => return None,
    };
    let ((offset, size), address) = (header.file_range(LE), header.p_vaddr(LE).into());
    offset.max(address).checked_add(size)?;
    Some(Segment {
        kind,
        offset: FileOffset(offset),
        address: VirtualAddress(address),
        size,
    })
}

fn section(header: &impl SectionHeader<Endian = LE>, names: &[u8]) -> Section {
    let name = names.get(header.sh_name(LE) as usize..).unwrap_or_default();
    let length = name.iter().take(128).take_while(|&&byte| byte != 0).count();
    Section {
        name: String::from_utf8_lossy(&name[..length]).into_owned(),
        kind: header.sh_type(LE),
        flags: header.sh_flags(LE),
        address: VirtualAddress(header.sh_addr(LE).into()),
        offset: FileOffset(header.sh_offset(LE).into()),
        size: header.sh_size(LE).into(),
        link: header.sh_link(LE),
    }
}
