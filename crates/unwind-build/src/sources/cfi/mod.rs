//! DWARF call frame information (DWARF 5, section 6.4), in `.eh_frame` and `.debug_frame`.
//!
//! gimli decodes all but the [usual] records. Finding the records is done here, so that a damaged
//! one costs only itself, and so is running the instructions, because only a few registers matter.

mod expression;
mod program;
mod state;
mod usual;

use std::panic::resume_unwind;
use std::thread;

use gimli::{
    BaseAddresses, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, UnwindSection,
    Vendor,
};
use unspool_elf::{Elf, Result, SegmentKind, VirtualAddress};

use super::Read;
use crate::builder::Builder;
use program::Interpreter;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The most that is read past the last record that `.eh_frame_hdr` lists, when no section header
/// gives a length.
const LAST_RECORD_BYTES: u64 = 1 << 20;

/// Samples wait for a table, so the records of a large file are run on two threads.
const RECORDS_PER_THREAD: usize = 10_000;

pub(crate) fn read_eh_frame(file: &Elf, builder: &mut Builder) -> Result<Option<Read>> {
    let (address, mut data, mut records) = match file.section(".eh_frame") {
        Some(section) => {
            let data = section.data(file)?;
            let records = scan(&data, |id, _| id == 0);
            (section.address.0, data, records)
        }
        None => {
            let Some((address, listed)) = listed_records(file) else {
                return Ok(None);
            };
            let length = listed.iter().max().map_or(u64::MAX, |&last| {
                (last as u64).saturating_add(LAST_RECORD_BYTES)
            });
            let data = file.read_up_to(VirtualAddress(address), length)?;
            let records = if listed.is_empty() {
                scan(&data, |id, _| id == 0)
            } else {
                Records::from(listed)
            };
            (address, data, records)
        }
    };
    if builder.abi.has_link_register {
        records
            .offsets
            .iter()
            .for_each(|&fde| _ = drop_arm_letters(&mut data, fde));
    }
    let mut section = EhFrame::new(&data, LittleEndian);
    section.set_address_size(8);
    // That adds one instruction, which no other architecture of ours has.
    section.set_vendor(Vendor::AArch64);
    let mut damaged = records.run(section, Some(address), builder);
    if damaged > 0 || listed_count(file) > Some(records.offsets.len()) {
        // A damaged length hides the records behind it, but the header's table still points to
        // them.
        let listed = listed_records(file)
            .filter(|(start, _)| *start == address)
            .unwrap_or_default()
            .1;
        records.offsets.sort_unstable();
        let hidden: Vec<_> = listed
            .into_iter()
            .filter(|at| records.offsets.binary_search(at).is_err())
            .collect();
        damaged += Records::from(hidden).run(section, Some(address), builder);
    }
    Ok(Some(Read {
        bytes: data.len() as u64,
        damaged,
    }))
}

pub(crate) fn read_debug_frame(file: &Elf, builder: &mut Builder) -> Result<Option<Read>> {
    let Some(data) = file.section_data(".debug_frame")? else {
        return Ok(None);
    };
    let records = scan(&data, |id, wide| {
        id == if wide { u64::MAX } else { u32::MAX.into() }
    });
    let mut section = DebugFrame::new(&data, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(Vendor::AArch64);
    let damaged = records.run(section, None, builder);
    Ok(Some(Read {
        bytes: data.len() as u64,
        damaged,
    }))
}

/// perf's convention puts the section at the next multiple of 8 after the code. Writers differ on
/// that, so the first FDE is taken to start where the code does.
pub(crate) fn read_generated(data: &[u8], code: std::ops::Range<u64>, builder: &mut Builder) {
    let (records, mut section) = (
        scan(data, |id, _| id == 0),
        EhFrame::new(data, LittleEndian),
    );
    section.set_address_size(8);
    section.set_vendor(Vendor::AArch64);
    let start_if_at = |address| {
        let (bases, first) = (
            BaseAddresses::default().set_eh_frame(address),
            *records.offsets.first()?,
        );
        Some(
            section
                .fde_from_offset(&bases, first.into(), EhFrame::cie_from_offset)
                .ok()?
                .initial_address(),
        )
    };
    // Far enough that no FDE starts below 0.
    let address = code.end + (1 << 32);
    if let Some(start) = start_if_at(address) {
        records.run(
            section,
            Some(address.wrapping_sub(start).wrapping_add(code.start)),
            builder,
        );
    }
}

/// Takes `B` (signed with the second key) and `G` (a tagged stack) out of the augmentation of an
/// FDE's CIE. They change no rule, and gimli refuses them. The rest moves up, and ends with a
/// no-op.
fn drop_arm_letters(section: &mut [u8], fde: usize) -> Option<()> {
    let word = |at: usize| Some(u32::from_le_bytes(*section.get(at..)?.first_chunk()?) as usize);
    let cie = (fde + 4).checked_sub(word(fde + 4)?)?;
    let end = cie + 4 + word(cie)?;
    // Past the length, the id and the version.
    let body = section
        .get_mut(cie + 9..end)
        .filter(|body| body.starts_with(b"z") && body.len() <= 256)?;
    while let Some(at) = body
        .iter()
        .take_while(|&&letter| letter != 0)
        .position(|letter| b"BG".contains(letter))
    {
        body[at] = 0;
        body[at..].rotate_left(1);
    }
    Some(())
}

/// Where a section's FDEs start.
struct Records {
    offsets: Vec<usize>,
    ended_early: bool,
}

impl From<Vec<usize>> for Records {
    fn from(offsets: Vec<usize>) -> Self {
        Self {
            offsets,
            ended_early: false,
        }
    }
}

impl Records {
    /// Adds each record's rows, and counts the damaged ones. `address` is that of `.eh_frame`.
    fn run<'a, S>(&self, section: S, address: Option<u64>, builder: &mut Builder) -> usize
    where
        S: UnwindSection<Bytes<'a>> + Copy + Sync,
    {
        let add = |offsets: &[usize], builder: &mut Builder| {
            let mut interpreter = Interpreter::new(section, address, builder.abi);
            offsets
                .iter()
                .filter(|&&offset| interpreter.add_function(offset, builder).is_none())
                .count()
        };
        builder.reserve(self.offsets.len());
        let (first, second) = self.offsets.split_at(self.offsets.len() / 2);
        let mut fork = builder.fork();
        let add_second = || {
            fork.reserve(second.len());
            add(second, &mut fork)
        };
        let damaged = thread::scope(|threads| {
            let helper = (second.len() >= RECORDS_PER_THREAD)
                .then(|| thread::Builder::new().spawn_scoped(threads, add_second));
            match helper {
                Some(Ok(helper)) => {
                    add(first, builder) + helper.join().unwrap_or_else(|panic| resume_unwind(panic))
                }
                _ => add(&self.offsets, builder),
            }
        });
        builder.append(fork);
        damaged + usize::from(self.ended_early)
    }
}

/// Follows the chain of lengths. A zero length is skipped, since partial links leave terminators in
/// the middle.
fn scan(data: &[u8], is_cie: impl Fn(u64, bool) -> bool) -> Records {
    let word = |at: usize, wide: bool| {
        let rest = data.get(at..)?;
        Some(if wide {
            u64::from_le_bytes(*rest.first_chunk()?)
        } else {
            u32::from_le_bytes(*rest.first_chunk()?).into()
        })
    };
    let (mut offsets, mut at) = (Vec::new(), 0);
    while let Some(short) = word(at, false) {
        let wide = short == u32::MAX.into();
        let (body, length) = if wide {
            (at + 12, word(at + 4, true))
        } else {
            (at + 4, Some(short))
        };
        let Some(end) = length
            .and_then(|length| body.checked_add(length as usize))
            .filter(|&end| end <= data.len())
        else {
            return Records {
                offsets,
                ended_early: true,
            };
        };
        if end > body && !word(body, wide).is_some_and(|id| is_cie(id, wide)) {
            offsets.push(at);
        }
        at = end;
    }
    Records::from(offsets)
}

/// How many FDEs `.eh_frame_hdr` has room to list: 8 bytes each after 12 of header, in the encoding
/// of every linker.
fn listed_count(file: &Elf) -> Option<usize> {
    Some(
        file.segments(SegmentKind::EhFrameHeader)
            .next()?
            .size
            .checked_sub(12)? as usize
            / 8,
    )
}

/// The address of `.eh_frame` and the offsets of its FDEs, according to `.eh_frame_hdr`.
fn listed_records(file: &Elf) -> Option<(u64, Vec<usize>)> {
    let segment = file.segments(SegmentKind::EhFrameHeader).next()?;
    let data = file.source().read(segment.offset, segment.size).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
    let header = EhFrameHdr::new(&data, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let mut offsets = Vec::new();
    if let Some(table) = header.table() {
        let mut entries = table.iter(&bases);
        while let Ok(Some((_, record))) = entries.next() {
            offsets.extend(
                record
                    .pointer()
                    .checked_sub(start)
                    .map(|offset| offset as usize),
            );
        }
    }
    offsets.sort_unstable();
    offsets.dedup();
    Some((start, offsets))
}
