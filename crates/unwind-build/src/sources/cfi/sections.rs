//! Reads a whole section of call frame information into a builder.

use std::ops::Range;
use std::panic::resume_unwind;
use std::thread;

use gimli::{BaseAddresses, DebugFrame, EhFrame, LittleEndian, UnwindSection, Vendor};
use unspool_elf::{Elf, Result, VirtualAddress};

use super::Bytes;
use super::interpreter::Interpreter;
use super::records::{Format, Index, Records};
use crate::builder::Builder;
use crate::sources::Totals;

/// The most that is read past the last record that `.eh_frame_hdr` lists, when no section header
/// gives a length.
const LAST_RECORD_BYTES: u64 = 1 << 20;

/// Samples wait for a table, so the records of a large file are run on two threads.
const RECORDS_PER_THREAD: usize = 10_000;

/// This adds one instruction to the standard ones. x86-64 does not use its number for another, so
/// it serves both architectures.
const VENDOR: Vendor = Vendor::AArch64;

/// The contents of `.eh_frame`.
struct EhFrameData {
    address: u64,
    bytes: Vec<u8>,
    records: Records,
}

impl EhFrameData {
    /// Finds it by its section header, or else through `.eh_frame_hdr`.
    fn read(file: &Elf) -> Result<Option<Self>> {
        if let Some(section) = file.section(".eh_frame") {
            let bytes = file.read_section(section)?;
            return Ok(Some(Self {
                address: section.address.0,
                records: Records::scan(&bytes, Format::EhFrame),
                bytes,
            }));
        }
        let Some(Index { address, offsets }) = Index::read(file) else {
            return Ok(None);
        };
        let length = match offsets.last() {
            Some(&last) => (last as u64).saturating_add(LAST_RECORD_BYTES),
            None => u64::MAX,
        };
        let bytes = file.read_up_to(VirtualAddress(address), length)?;
        let records = if offsets.is_empty() {
            Records::scan(&bytes, Format::EhFrame)
        } else {
            Records::at(offsets)
        };
        Ok(Some(Self {
            address,
            bytes,
            records,
        }))
    }
}

pub(crate) fn read_eh_frame(file: &Elf, builder: &mut Builder) -> Result<Option<Totals>> {
    let Some(EhFrameData {
        address,
        mut bytes,
        mut records,
    }) = EhFrameData::read(file)?
    else {
        return Ok(None);
    };
    if builder.abi.has_link_register {
        for &fde in &records.offsets {
            drop_arm_letters(&mut bytes, fde);
        }
    }
    let section = eh_frame(&bytes);
    let mut damaged = add_records(&records, section, Some(address), builder);

    // A damaged length hides the records behind it, but the index still points to them.
    let may_hide_records = damaged > 0 || Index::capacity(file) > records.offsets.len();
    if may_hide_records
        && let Some(index) = Index::read(file)
        && index.address == address
    {
        records.offsets.sort_unstable();
        let mut hidden = index.offsets;
        hidden.retain(|offset| records.offsets.binary_search(offset).is_err());
        damaged += add_records(&Records::at(hidden), section, Some(address), builder);
    }
    Ok(Some(Totals {
        bytes: bytes.len() as u64,
        damaged,
    }))
}

pub(crate) fn read_debug_frame(file: &Elf, builder: &mut Builder) -> Result<Option<Totals>> {
    let Some(bytes) = file.section_data(".debug_frame")? else {
        return Ok(None);
    };
    let records = Records::scan(&bytes, Format::DebugFrame);
    let mut section = DebugFrame::new(&bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(VENDOR);
    let damaged = add_records(&records, section, None, builder);
    Ok(Some(Totals {
        bytes: bytes.len() as u64,
        damaged,
    }))
}

/// Reads the `.eh_frame` that a jitdump has for the generated `code`.
///
/// Its addresses are relative to its own. perf's convention puts it at the next multiple of 8 after
/// the code, but writers differ on that, so it is placed such that its first FDE starts where the
/// code does.
pub(crate) fn read_generated(bytes: &[u8], code: Range<u64>, builder: &mut Builder) {
    let records = Records::scan(bytes, Format::EhFrame);
    let section = eh_frame(bytes);
    let Some(&first) = records.offsets.first() else {
        return;
    };
    // This is far enough that no FDE starts below 0.
    let trial_address = code.end + (1 << 32);
    let bases = BaseAddresses::default().set_eh_frame(trial_address);
    if let Ok(fde) = section.fde_from_offset(&bases, first.into(), EhFrame::cie_from_offset) {
        let distance = trial_address.wrapping_sub(fde.initial_address());
        add_records(
            &records,
            section,
            Some(code.start.wrapping_add(distance)),
            builder,
        );
    }
}

pub(super) fn eh_frame(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(VENDOR);
    section
}

/// Adds each record's rows, and counts the damaged ones. `address` is that of `.eh_frame`.
fn add_records<'a, S>(
    records: &Records,
    section: S,
    address: Option<u64>,
    builder: &mut Builder,
) -> usize
where
    S: UnwindSection<Bytes<'a>> + Copy + Sync,
{
    let add = |offsets: &[usize], builder: &mut Builder| {
        Interpreter::new(section, address, builder.abi).add_functions(offsets, builder)
    };
    builder.reserve(records.offsets.len());
    let (first_half, second_half) = records.offsets.split_at(records.offsets.len() / 2);
    let mut fork = builder.fork();
    let add_second_half = || {
        fork.reserve(second_half.len());
        add(second_half, &mut fork)
    };
    let mut damaged = thread::scope(|scope| {
        if second_half.len() >= RECORDS_PER_THREAD
            && let Ok(other) = thread::Builder::new().spawn_scoped(scope, add_second_half)
        {
            add(first_half, builder) + other.join().unwrap_or_else(|panic| resume_unwind(panic))
        } else {
            add(&records.offsets, builder)
        }
    });
    builder.append(fork);
    if records.ended_early {
        damaged += 1;
    }
    damaged
}

/// Takes `B` (signed with the second key) and `G` (a tagged stack) out of the augmentation of an
/// FDE's CIE. They change no rule, and gimli refuses them. The rest of the CIE moves up, and ends
/// with a no-op.
fn drop_arm_letters(section: &mut [u8], fde: usize) {
    let Some(body) = cie_from_augmentation(section, fde) else {
        return;
    };
    if !body.starts_with(b"z") || body.len() > 256 {
        return;
    }
    let mut at = 0;
    while let Some(&letter) = body.get(at)
        && letter != 0
    {
        if matches!(letter, b'B' | b'G') {
            body[at] = 0;
            body[at..].rotate_left(1);
        } else {
            at += 1;
        }
    }
}

/// The CIE of the FDE at `fde`, from its augmentation string to its end.
fn cie_from_augmentation(section: &mut [u8], fde: usize) -> Option<&mut [u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*section.get(at..)?.first_chunk()?) as usize);
    let cie = (fde + 4).checked_sub(word(fde + 4)?)?;
    let end = cie + 4 + word(cie)?;
    // The length, the id and the version take 9 bytes.
    section.get_mut(cie + 9..end)
}
