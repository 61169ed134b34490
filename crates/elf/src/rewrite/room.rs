//! Makes room for one more program header.
//!
//! What follows the table is the interpreter's path, notes and the dynamic linker's tables. Only
//! headers and dynamic tags point to those, so they can move. Notes stay in the first page if they
//! can, since a core dump and the kernel look for the build id there.

use std::ops::Range;

use object::{LittleEndian as LE, elf};

use super::headers::{
    Headers, ProgramHeader, is_load, offsets_of_section, offsets_of_segment, refusal,
};
use crate::{Elf, Result, Section};

const PAGE: u64 = 4096;
/// Other notes may have symbols that the program uses.
const KNOWN_NOTES: [&str; 4] = [".note.gnu.", ".note.ABI-tag", ".note.package", ".note.go."];

/// A section, or all the notes of one program header.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) offsets: Range<u64>,
    pub(super) alignment: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Notes,
    Movable,
    Fixed,
}

/// What must move.
#[derive(Default)]
pub(super) struct Room {
    /// These stay in their segment, at the given offsets.
    pub(super) shifted: Vec<(Piece, u64)>,
    /// These go to the new segment.
    pub(super) evicted: Vec<Piece>,
}

/// Drops a header that says nothing, if there is one, and else says what is in the way.
pub(super) fn make_room(file: &Elf, headers: &mut Headers) -> Result<Room> {
    let programs = &headers.programs;
    if let Some(index) = programs.iter().position(|one| is_spare(one, programs)) {
        headers.programs.remove(index);
        return Ok(Room::default());
    }
    let table = headers.table_of_programs();
    let pieces = pieces_from(table.end, file, headers);
    let needed = table.end + size_of::<ProgramHeader>() as u64;
    let found = clear(needed, &pieces, &[Kind::Movable])
        .or_else(|| clear(needed, &pieces, &[Kind::Movable, Kind::Notes]));
    if let Some((room, end)) = found
        && extend_segment(headers, table.start..end)
    {
        return Ok(room);
    }
    Err(refusal(
        "it has no room for another program header; link it with -Wl,--build-id -Wl,-z,separate-code",
    ))
}

/// x86-64's linkers point to the note of properties twice.
fn is_spare(program: &ProgramHeader, all: &[ProgramHeader]) -> bool {
    let has_same_properties = |other: &ProgramHeader| {
        other.p_type.get(LE) == elf::PT_GNU_PROPERTY
            && offsets_of_segment(other) == offsets_of_segment(program)
    };
    match program.p_type.get(LE) {
        elf::PT_NULL => true,
        elf::PT_NOTE => all.iter().any(has_same_properties),
        _ => false,
    }
}

/// All that the file has from `start` on, in order.
fn pieces_from(start: u64, file: &Elf, headers: &Headers) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (section, header) in file.sections().iter().zip(&headers.sections) {
        let mut piece = Piece {
            offsets: offsets_of_section(header),
            alignment: header.sh_addralign.get(LE).max(1),
            kind: kind_of(section),
        };
        for program in &headers.programs {
            let notes = offsets_of_segment(program);
            if program.p_type.get(LE) == elf::PT_NOTE && notes.contains(&piece.offsets.start) {
                piece.offsets = notes;
                piece.alignment = piece.alignment.max(program.p_align.get(LE));
            }
        }
        if piece.alignment > PAGE {
            piece.kind = Kind::Fixed;
        }
        if !piece.offsets.is_empty() && piece.offsets.end > start {
            pieces.push(piece);
        }
    }
    pieces.sort_by_key(|piece| piece.offsets.start);
    pieces.dedup_by(|next, kept| {
        let overlaps = next.offsets.start < kept.offsets.end;
        if overlaps && (next.kind != kept.kind || next.offsets != kept.offsets) {
            kept.kind = Kind::Fixed;
        }
        overlaps
    });
    pieces
}

fn kind_of(section: &Section) -> Kind {
    let is_known_note = || {
        KNOWN_NOTES
            .iter()
            .any(|name| section.name.starts_with(name))
    };
    match section.kind {
        _ if section.flags.0 & elf::SHF_ALLOC.0 == 0 => Kind::Fixed,
        elf::SHT_NOTE if is_known_note() => Kind::Notes,
        elf::SHT_HASH
        | elf::SHT_GNU_HASH
        | elf::SHT_DYNSYM
        | elf::SHT_GNU_VERSYM
        | elf::SHT_GNU_VERDEF
        | elf::SHT_GNU_VERNEED => Kind::Movable,
        _ if section.name == ".interp" || section.name == ".dynstr" => Kind::Movable,
        _ => Kind::Fixed,
    }
}

/// Frees the bytes before `needed`, by evicting pieces of the given kinds and shifting notes. Also
/// gives where the last of those then ends.
fn clear(needed: u64, pieces: &[Piece], evictable: &[Kind]) -> Option<(Room, u64)> {
    let mut room = Room::default();
    let mut end = needed;
    for piece in pieces {
        if end <= piece.offsets.start {
            return Some((room, end));
        }
        if evictable.contains(&piece.kind) {
            room.evicted.push(piece.clone());
        } else if piece.kind == Kind::Notes {
            let start = end.next_multiple_of(piece.alignment);
            end = start + (piece.offsets.end - piece.offsets.start);
            room.shifted.push((piece.clone(), start));
        } else {
            return None;
        }
    }
    None
}

/// Has the segment in which `wanted` starts hold all of it. False if another is in the way.
fn extend_segment(headers: &mut Headers, wanted: Range<u64>) -> bool {
    let holds =
        |one: &ProgramHeader| is_load(one) && offsets_of_segment(one).contains(&wanted.start);
    let Some(index) = headers.programs.iter().position(holds) else {
        return false;
    };
    let own = headers.programs[index];
    let size = wanted.end - own.p_offset.get(LE);
    if size <= own.p_filesz.get(LE) {
        return true;
    }
    let address = own.p_vaddr.get(LE);
    let is_in_the_way = |other: &ProgramHeader| {
        other.p_vaddr.get(LE) > address && other.p_vaddr.get(LE) / PAGE * PAGE < address + size
    };
    if own.p_memsz != own.p_filesz || headers.loads().any(is_in_the_way) {
        return false;
    }
    headers.programs[index].p_filesz.set(LE, size);
    headers.programs[index].p_memsz.set(LE, size);
    true
}
