//! Lays the new file out, and writes it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, elf};

use super::headers::{
    Headers, ProgramHeader, is_load, offsets_of_section, offsets_of_segment, refusal,
};
use super::room::{Piece, make_room};
use super::sections;
use crate::{Dynamic, Elf, FileOffset, Result, SegmentKind, Source, embedded};

const PAGE: u64 = 4096;
/// The dynamic tags that point to sections which may move.
const POINTERS: [elf::DynamicTag; 7] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
];

/// What becomes of a file's debug information and its table of symbols.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strip {
    /// They stay.
    Nothing,
    /// They are removed.
    All,
}

/// The new file, as what is to be written at each offset. Later entries overwrite earlier ones.
pub struct Rewrite<'a> {
    file: &'a Elf,
    headers: Headers,
    contents: Vec<(u64, Source)>,
    end: u64,
}

impl<'a> Rewrite<'a> {
    /// Starts a rewrite of a 64-bit executable or library, or says why that would not be safe.
    pub fn of(file: &'a Elf) -> Result<Self> {
        let headers = Headers::read(file)?;
        if file.segments(SegmentKind::Code).next().is_none() || !file.has_code() {
            return Err(refusal(
                "it has no code to load; give a linked executable or library",
            ));
        }
        if is_dynamic_linker(file, &headers) {
            return Err(refusal(
                "it is a dynamic linker, which older kernels load only with its data last",
            ));
        }
        let ends = headers
            .programs
            .iter()
            .map(|one| offsets_of_segment(one).end);
        let end = ends.max().unwrap_or(0);
        Ok(Self {
            file,
            headers,
            contents: vec![(0, file.source().part(0..end))],
            end,
        })
    }

    /// Writes the file to `out`, which is empty, with a `.unspool` that holds `section` if given.
    pub fn write(mut self, section: Option<&[u8]>, strip: Strip, out: &File) -> Result<()> {
        let loaded_end = self.end;
        let mut is_removed = match strip {
            Strip::Nothing => vec![false; self.headers.sections.len()],
            Strip::All => sections::find_strippable(self.file, &self.headers),
        };
        // These are laid out anew, behind the new segment.
        let is_unloaded = |one| offsets_of_section(one).start >= loaded_end;
        let unloaded: Vec<bool> = self.headers.sections.iter().map(is_unloaded).collect();
        let names_index = usize::from(self.headers.file.e_shstrndx.get(LE).0);
        let names = self.file.sections().get(names_index);
        let names = names.ok_or_else(|| refusal("its sections have no names"))?;
        let mut names = self.file.read_section(names)?;
        if let Some(section) = section {
            self.add_section(section, names.len() as u32)?;
            names.extend(embedded::NAME.bytes().chain([0]));
            is_removed.push(false);
        }

        for (index, is_unloaded) in unloaded.into_iter().enumerate() {
            let offsets = offsets_of_section(&self.headers.sections[index]);
            if index == names_index {
                self.append_section(index, Source::from_bytes(&names[..]));
            } else if is_removed[index] && !is_unloaded {
                self.put(
                    offsets.start,
                    &vec![0; (offsets.end - offsets.start) as usize],
                );
            } else if is_unloaded && !is_removed[index] {
                self.append_section(index, self.file.source().part(offsets));
            }
        }
        sections::remove(&mut self.headers, &is_removed);
        self.put_headers();

        for (start, source) in &self.contents {
            let mut position = *start;
            let mut outcome = Ok(());
            source.stream(FileOffset(0), source.size(), |bytes| {
                if outcome.is_ok() {
                    outcome = out.write_all_at(bytes, position);
                }
                position += bytes.len() as u64;
            })?;
            outcome?;
        }
        Ok(())
    }

    fn put(&mut self, offset: u64, bytes: &[u8]) {
        self.contents.push((offset, Source::from_bytes(bytes)));
    }

    /// Gives the offset that `source` has got.
    fn append(&mut self, source: Source, alignment: u64) -> u64 {
        let start = self.end.next_multiple_of(alignment.clamp(1, PAGE));
        self.end = start + source.size();
        self.contents.push((start, source));
        start
    }

    fn append_section(&mut self, index: usize, source: Source) {
        let size = source.size();
        let start = self.append(source, self.headers.sections[index].sh_addralign.get(LE));
        self.headers.sections[index].sh_offset.set(LE, start);
        self.headers.sections[index].sh_size.set(LE, size);
    }

    /// `name` is the offset of its name among those of the sections.
    fn add_section(&mut self, bytes: &[u8], name: u32) -> Result<()> {
        let room = make_room(self.file, &mut self.headers)?;
        let (mut alignment, mut top) = (PAGE, 0);
        for load in self.headers.loads() {
            alignment = alignment.max(load.p_align.get(LE));
            top = top.max(load.p_vaddr.get(LE) + load.p_memsz.get(LE));
        }
        let start = self.append(Source::from_bytes(bytes), 16);
        // An address and its offset must be equal modulo the alignment.
        let address = top.next_multiple_of(alignment) + start % alignment;

        let mut moves = Vec::new();
        for (piece, offset) in room.shifted {
            let source = self.file.source().part(piece.offsets.clone());
            self.contents.push((offset, source));
            let address = self.address_of(&piece)? + (offset - piece.offsets.start);
            moves.push((piece, offset, address));
        }
        for piece in room.evicted {
            let source = self.file.source().part(piece.offsets.clone());
            let offset = self.append(source, piece.alignment);
            moves.push((piece, offset, address + (offset - start)));
        }
        self.follow_moves(&moves)?;

        let programs = &mut self.headers.programs;
        let last = programs.iter().rposition(is_load).unwrap_or(0);
        let mut load = programs[last];
        load.p_flags.set(LE, elf::PF_R);
        load.p_align.set(LE, alignment);
        place(&mut load, start, address);
        load.p_filesz.set(LE, self.end - start);
        load.p_memsz.set(LE, self.end - start);
        programs.insert(last + 1, load);

        let mut section = self.headers.sections[0];
        section.sh_name.set(LE, name);
        section.sh_type.set(LE, elf::SHT_PROGBITS);
        section.sh_flags.set(LE, elf::SHF_ALLOC);
        section.sh_addr.set(LE, address);
        section.sh_offset.set(LE, start);
        section.sh_size.set(LE, bytes.len() as u64);
        section.sh_addralign.set(LE, 16);
        self.headers.sections.push(section);
        Ok(())
    }

    fn address_of(&self, piece: &Piece) -> Result<u64> {
        let address = self.file.address_of(FileOffset(piece.offsets.start));
        Ok(address
            .ok_or_else(|| refusal("a section lies outside its segment"))?
            .0)
    }

    /// Corrects all that points into pieces which have been given another offset and address.
    fn follow_moves(&mut self, moves: &[(Piece, u64, u64)]) -> Result<()> {
        let new_place = |old: Range<u64>| {
            let holds =
                |piece: &Piece| piece.offsets.start <= old.start && old.end <= piece.offsets.end;
            let (piece, offset, address) = moves.iter().find(|(piece, ..)| holds(piece))?;
            let within = old.start - piece.offsets.start;
            Some((offset + within, address + within))
        };
        for program in &mut self.headers.programs {
            if !is_load(program)
                && let Some((offset, address)) = new_place(offsets_of_segment(program))
            {
                place(program, offset, address);
            }
        }
        for section in &mut self.headers.sections {
            if let Some((offset, address)) = new_place(offsets_of_section(section)) {
                section.sh_offset.set(LE, offset);
                section.sh_addr.set(LE, address);
            }
        }

        let Some(dynamic) = self.file.segments(SegmentKind::Dynamic).next() else {
            return Ok(());
        };
        let mut bytes = self.file.source().read(dynamic.offset, dynamic.size)?;
        for entry in bytes.chunks_exact_mut(size_of::<elf::Dyn64<LE>>()) {
            if let Ok((entry, _)) = object::from_bytes_mut::<elf::Dyn64<LE>>(entry)
                && POINTERS.contains(&entry.d_tag.get(LE))
                && let Some(old) = self
                    .file
                    .offset_of(crate::VirtualAddress(entry.d_val.get(LE)))
                && let Some((_, address)) = new_place(old.0..old.0 + 1)
            {
                entry.d_val.set(LE, address);
            }
        }
        self.put(dynamic.offset.0, &bytes);
        Ok(())
    }

    fn put_headers(&mut self) {
        let table = self.headers.table_of_programs();
        for program in &mut self.headers.programs {
            if program.p_type.get(LE) == elf::PT_PHDR {
                program.p_filesz.set(LE, table.end - table.start);
                program.p_memsz.set(LE, table.end - table.start);
            }
        }
        let programs = Source::from_bytes(bytes_of_slice(&self.headers.programs));
        self.contents.push((table.start, programs));
        let sections = Source::from_bytes(bytes_of_slice(&self.headers.sections));
        let sections_at = self.append(sections, 8);
        let mut header = self.headers.file;
        header.e_phnum.set(LE, self.headers.programs.len() as u16);
        header.e_shnum.set(LE, self.headers.sections.len() as u16);
        header.e_shoff.set(LE, sections_at);
        self.put(0, bytes_of(&header));
    }
}

fn place(program: &mut ProgramHeader, offset: u64, address: u64) {
    program.p_offset.set(LE, offset);
    program.p_vaddr.set(LE, address);
    program.p_paddr.set(LE, address);
}

fn is_dynamic_linker(file: &Elf, headers: &Headers) -> bool {
    let has_interpreter = |one: &ProgramHeader| one.p_type.get(LE) == elf::PT_INTERP;
    let Ok(dynamic) = Dynamic::read(file) else {
        return false;
    };
    let is_executable = dynamic.value(elf::DT_FLAGS_1).unwrap_or(0) & elf::DF_1_PIE.0 != 0;
    headers.file.e_type.get(LE) == elf::ET_DYN
        && !is_executable
        && !headers.programs.iter().any(has_interpreter)
        && dynamic.export("__tls_get_addr").is_some()
        && dynamic.value(elf::DT_NEEDED).is_none()
}
