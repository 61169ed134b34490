//! Would a perfect hash over return addresses beat the sorted table? And how large would SFrame be?

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use ptr_hash::{DefaultPtrHash, PtrHashParams};
use unspool_elf::{Elf, FileOffset};
use unspool_unwind::{Cfa, Rule, Saved};
use unspool_unwind_build::{Table, compile};

use crate::figures::{Figure, heading, row};
use crate::{Bench, tables};

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let columns = [
        "File",
        ".eh_frame",
        "SFrame",
        "Table",
        "Hash",
        "Return addresses",
        "Table lookup, ns",
        "Hash lookup, ns",
    ];
    heading("Formats, in bytes", &columns);
    for (name, file) in tables::files() {
        let table = compile(&file, None)?.table;
        let mut keys = return_addresses(&file)?;
        // Each slot has a rule, and 16 bits of its key: without them a stray word would get another
        // address's rule.
        let hash = <DefaultPtrHash>::new(&keys, PtrHashParams::default());
        let mut slots = vec![(0u16, 0u16); hash.max_index()];
        for &key in &keys {
            let rule = table
                .rules()
                .element_offset(table.rule_at(FileOffset(key)))
                .unwrap_or(0);
            slots[hash.index(&key)] = (key as u16, rule as u16);
        }
        let (pilots, remap) = hash.bits_per_element();
        let hash_bytes = ((pilots + remap) * keys.len() as f64 / 8.0) as usize
            + 4 * slots.len()
            + table.rules().len() * Rule::BYTES;

        keys.sort_by_key(|key| key.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
        let by_hash = |key| {
            Some(slots[hash.index(&key)])
                .filter(|slot| slot.0 == key as u16)
                .map(|slot| &table.rules()[usize::from(slot.1)])
        };
        let times = Figure::gather(bench.repeats, || {
            Ok([
                nanoseconds(&keys, |key| Some(table.rule_at(FileOffset(key)))),
                nanoseconds(&keys, by_hash),
            ])
        })?;
        let eh_frame = file.section(".eh_frame").context("no .eh_frame")?.size as usize;
        let sizes = [
            eh_frame,
            sframe_bytes(&file, &table)?,
            table.bytes(),
            hash_bytes,
            keys.len(),
        ];
        row(
            name,
            sizes
                .map(|size| size.to_string())
                .into_iter()
                .chain(times.map(|time| time.show(0))),
        );
    }
    Ok(())
}

/// The time of one lookup. Each waits for the one before, as in a walk.
fn nanoseconds<'a>(keys: &[u64], lookup: impl Fn(u64) -> Option<&'a Rule>) -> f64 {
    let (started, zero) = (Instant::now(), black_box(0));
    black_box(keys.iter().fold(0, |carry, &key| {
        u64::from(lookup(key + carry).is_some_and(Rule::is_inferred)) & zero
    }));
    started.elapsed().as_nanos() as f64 / keys.len() as f64
}

/// The offset of the last byte of every call instruction.
fn return_addresses(file: &Elf) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    for section in file.sections().iter().filter(|section| section.is_code()) {
        let code = section.data(file)?;
        let instructions =
            Decoder::with_ip(64, &code, section.offset.0, DecoderOptions::NONE).into_iter();
        found.extend(
            instructions
                .filter(|instruction| instruction.mnemonic() == Mnemonic::Call)
                .map(|call| call.next_ip() - 1),
        );
    }
    Ok(found)
}

/// The size that SFrame version 2 gives the same functions, by its specification: these files were
/// built without it. It has 20 bytes for each function, and for each change of the CFA or of rbp an
/// address, a byte of flags, and one or two offsets.
fn sframe_bytes(file: &Elf, table: &Table) -> Result<usize> {
    use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
    let header = file.section(".eh_frame").context("no .eh_frame")?;
    let data = header.data(file)?;
    let (section, bases) = (
        EhFrame::new(&data, LittleEndian),
        BaseAddresses::default().set_eh_frame(header.address.0),
    );
    let changes: Vec<u64> = table.rows().map(|row| row.start.0).collect();
    let width = |value: u64| [1, 2, 4][usize::from(value > 0xff) + usize::from(value > 0xffff)];
    let (mut entries, mut bytes) = (section.entries(&bases), 28);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let fde = partial.parse(EhFrame::cie_from_offset)?;
        let Some(FileOffset(start)) =
            file.offset_of(unspool_elf::VirtualAddress(fde.initial_address()))
        else {
            continue;
        };
        let later = changes[changes.partition_point(|&at| at <= start)..]
            .iter()
            .take_while(|&&at| at < start + fde.len());
        let mut rows: Vec<_> = (std::iter::once(&start).chain(later))
            .filter_map(|&at| match table.rule_at(FileOffset(at)) {
                Rule::Step(step) => Some((step.cfa, step.fp)),
                _ => None,
            })
            .collect();
        rows.dedup();
        let row_bytes = |&(cfa, fp): &(Cfa, Saved)| {
            let offset = if let Cfa::Offset { offset, .. } = cfa {
                offset.unsigned_abs()
            } else {
                0
            };
            width(fde.len())
                + 1
                + width(2 * u64::from(offset)) * (1 + usize::from(fp != Saved::Same))
        };
        bytes += 20 + rows.iter().map(row_bytes).sum::<usize>();
    }
    Ok(bytes)
}
