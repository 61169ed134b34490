//! Decodes the file, program and section headers of either ELF class.

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef, elf};

use crate::{
    Arch, BuildId, Error, FileOffset, Result, Section, Segment, SegmentKind, Source, VirtualAddress,
};

/// More program headers, sections or bytes of notes than any linked file has.
const MAX_SEGMENTS: u32 = 1 << 10;
const MAX_SECTIONS: u32 = 1 << 18;
const MAX_NOTE_BYTES: u64 = 64 << 10;
/// The longest table of section names, and the longest name.
const MAX_NAMES_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 128;
/// How many sections are searched for a build id. Linkers put the notes first.
const MAX_NOTE_SECTIONS: usize = 256;

/// What a file's headers say.
#[derive(Clone, Debug)]
pub(super) struct Headers {
    pub(super) arch: Arch,
    pub(super) is_64: bool,
    pub(super) entry: VirtualAddress,
    /// Where the program headers end if they follow the file header, as linkers have it.
    pub(super) program_headers_end: u64,
    pub(super) section_headers_end: u64,
    pub(super) build_id: Option<BuildId>,
    pub(super) segments: Vec<Segment>,
    pub(super) sections: Vec<Section>,
}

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

impl Headers {
    pub(super) fn read(source: &Source) -> Result<Self> {
        match class(source)? {
            Class::Elf32 => read_headers::<elf::FileHeader32<LE>>(source),
            Class::Elf64 => read_headers::<elf::FileHeader64<LE>>(source),
        }
    }
}

/// The program headers alone. A loader has just read them, whereas the section headers may have to
/// come from disk.
pub(super) fn segments(source: &Source) -> Result<Vec<Segment>> {
    fn of_class<H: FileHeader<Endian = LE>>(source: &Source) -> Result<Vec<Segment>> {
        let data = &ReadCache::new(source.cursor());
        let programs = program_headers(H::parse(data)?, data)?;
        Ok(programs.iter().filter_map(segment).collect())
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

fn read_headers<H: FileHeader<Endian = LE>>(source: &Source) -> Result<Headers> {
    let data = &ReadCache::new(source.cursor());
    let header = H::parse(data)?;
    let programs = program_headers(header, data)?;
    let sections = match header.shnum(LE, data) {
        Ok(..=MAX_SECTIONS) => header.section_headers(LE, data).unwrap_or_default(),
        _ => &[],
    };
    let names = section_names(header, sections, data).unwrap_or_default();

    let section_headers_start: u64 = header.e_shoff(LE).into();
    Ok(Headers {
        arch: match (header.is_type_64(), header.e_machine(LE)) {
            (true, elf::EM_X86_64) => Arch::X86_64,
            (true, elf::EM_AARCH64) => Arch::Aarch64,
            _ => Arch::Other,
        },
        is_64: header.is_type_64(),
        entry: VirtualAddress(header.e_entry(LE).into()),
        program_headers_end: (size_of::<H>() + size_of_val(programs)) as u64,
        section_headers_end: section_headers_start.saturating_add(size_of_val(sections) as u64),
        build_id: build_id::<H>(sections, programs, data),
        segments: programs.iter().filter_map(segment).collect(),
        sections: sections
            .iter()
            .map(|header| section(header, names))
            .collect(),
    })
}

/// The first build id in the notes of a section, or else of a segment.
fn build_id<'a, H: FileHeader<Endian = LE>>(
    sections: &[H::SectionHeader],
    programs: &[H::ProgramHeader],
    data: impl ReadRef<'a>,
) -> Option<BuildId> {
    let is_small = |size: H::Word| size.into() <= MAX_NOTE_BYTES;
    let small_sections = sections
        .iter()
        .filter(|section| is_small(section.sh_size(LE)));
    for section in small_sections.take(MAX_NOTE_SECTIONS) {
        if let Ok(Some(notes)) = section.notes(LE, data)
            && let Some(id) = build_id_among(notes)
        {
            return Some(id);
        }
    }
    for program in programs {
        if is_small(program.p_filesz(LE))
            && let Ok(Some(notes)) = program.notes(LE, data)
            && let Some(id) = build_id_among(notes)
        {
            return Some(id);
        }
    }
    None
}

fn build_id_among<H: FileHeader<Endian = LE>>(mut notes: NoteIterator<'_, H>) -> Option<BuildId> {
    while let Ok(Some(note)) = notes.next() {
        let is_build_id = note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
        if is_build_id && !note.desc().is_empty() {
            return Some(BuildId(note.desc().to_vec()));
        }
    }
    None
}

fn section_names<'a, H: FileHeader<Endian = LE>>(
    header: &H,
    sections: &[H::SectionHeader],
    data: impl ReadRef<'a>,
) -> Option<&'a [u8]> {
    let table = sections.get(header.shstrndx(LE, data).ok()? as usize)?;
    if table.sh_size(LE).into() > MAX_NAMES_BYTES {
        return None;
    }
    table.data(LE, data).ok()
}

/// `None` for a kind that we do not use, and for a segment whose end overflows.
fn segment(header: &impl ProgramHeader<Endian = LE>) -> Option<Segment> {
    let flags = header.p_flags(LE).0;
    let kind = match header.p_type(LE) {
        elf::PT_LOAD if flags & elf::PF_X.0 != 0 => SegmentKind::Code,
        elf::PT_LOAD if flags & elf::PF_W.0 != 0 => SegmentKind::Data,
        elf::PT_LOAD => SegmentKind::ReadOnly,
        elf::PT_DYNAMIC => SegmentKind::Dynamic,
        elf::PT_GNU_EH_FRAME => SegmentKind::EhFrameHeader,
        elf::PT_GNU_SFRAME => SegmentKind::SFrame,
        elf::PT_TLS => SegmentKind::ThreadLocal,
        _ => return None,
    };
    let (offset, size) = header.file_range(LE);
    let address = header.p_vaddr(LE).into();
    offset.max(address).checked_add(size)?;
    Some(Segment {
        kind,
        offset: FileOffset(offset),
        address: VirtualAddress(address),
        size,
        memory_size: header.p_memsz(LE).into(),
        alignment: header.p_align(LE).into(),
    })
}

fn section(header: &impl SectionHeader<Endian = LE>, names: &[u8]) -> Section {
    let name = names.get(header.sh_name(LE) as usize..).unwrap_or_default();
    let length = name
        .iter()
        .take(MAX_NAME_BYTES)
        .take_while(|&&byte| byte != 0)
        .count();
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
