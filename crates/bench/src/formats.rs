//! Would a perfect hash over return addresses beat the sorted table? And how large would SFrame be?

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use ptr_hash::{DefaultPtrHash, PtrHashParams};
use unspool_elf::{Elf, FileOffset, VirtualAddress};
use unspool_unwind::{Cfa, Rule, Saved};
use unspool_unwind_build::{Table, compile};

use crate::bench::Bench;
use crate::figures::{Figure, heading, row};
use crate::tables;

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
        let hashed = HashedRules::new(&keys, &table);
        // The keys are shuffled, since a walk does not meet addresses in their order in the file.
        keys.sort_by_key(|key| key.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
        let [by_table, by_hash] = Figure::gather(bench.repeats, || {
            Ok([
                nanoseconds(&keys, |key| Some(table.rule_at(FileOffset(key)))),
                nanoseconds(&keys, |key| hashed.rule_at(key)),
            ])
        })?;
        let eh_frame = file.section(".eh_frame").context("no .eh_frame")?;
        let cells = [
            eh_frame.size.to_string(),
            sframe_bytes(&file, &table)?.to_string(),
            table.bytes().to_string(),
            hashed.bytes.to_string(),
            keys.len().to_string(),
            by_table.show(0),
            by_hash.show(0),
        ];
        row(name, cells);
    }
    Ok(())
}

/// A table's rules, found by a perfect hash of each return address.
struct HashedRules<'a> {
    hash: DefaultPtrHash,
    slots: Vec<Slot>,
    rules: &'a [Rule],
    /// The size of all three.
    bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Without these, a word that is no return address would get the rule of one that is.
    low_bits_of_key: u16,
    rule: u16,
}

impl<'a> HashedRules<'a> {
    fn new(keys: &[u64], table: &'a Table) -> Self {
        let hash = <DefaultPtrHash>::new(keys, PtrHashParams::default());
        let rules = table.rules();
        let mut slots = vec![Slot::default(); hash.max_index()];
        for key in keys {
            let rule = rules.element_offset(table.rule_at(FileOffset(*key)));
            slots[hash.index(key)] = Slot {
                low_bits_of_key: *key as u16,
                rule: rule.unwrap_or(0) as u16,
            };
        }
        let (pilot_bits, remap_bits) = hash.bits_per_element();
        let hash_bytes = ((pilot_bits + remap_bits) * keys.len() as f64 / 8.0) as usize;
        let bytes = hash_bytes + size_of_val(&slots[..]) + rules.len() * Rule::BYTES;
        Self {
            hash,
            slots,
            rules,
            bytes,
        }
    }

    fn rule_at(&self, key: u64) -> Option<&'a Rule> {
        let slot = self.slots[self.hash.index(&key)];
        if slot.low_bits_of_key != key as u16 {
            return None;
        }
        Some(&self.rules[usize::from(slot.rule)])
    }
}

/// The time of one lookup, when each must wait for the one before, as in a walk.
fn nanoseconds<'a>(keys: &[u64], lookup: impl Fn(u64) -> Option<&'a Rule>) -> f64 {
    // `carry` is always zero. But neither the compiler nor the processor knows that, so neither can
    // begin a lookup before the last has given its rule.
    let zero = black_box(0);
    let mut carry = 0;
    let started = Instant::now();
    for key in keys {
        let rule = lookup(key + carry);
        carry = u64::from(rule.is_some_and(Rule::is_inferred)) & zero;
    }
    black_box(carry);
    started.elapsed().as_nanos() as f64 / keys.len() as f64
}

/// The offset of the last byte of every call instruction.
fn return_addresses(file: &Elf) -> Result<Vec<u64>> {
    let mut offsets = Vec::new();
    for section in file.sections().iter().filter(|section| section.is_code()) {
        let code = file.read_section(section)?;
        for instruction in Decoder::with_ip(64, &code, section.offset.0, DecoderOptions::NONE) {
            if instruction.mnemonic() == Mnemonic::Call {
                offsets.push(instruction.next_ip() - 1);
            }
        }
    }
    Ok(offsets)
}

/// The size that SFrame version 2 would give the same functions. These files were built without it,
/// so it is worked out from the specification.
fn sframe_bytes(file: &Elf, table: &Table) -> Result<usize> {
    const HEADER_BYTES: usize = 28;
    let header = file.section(".eh_frame").context("no .eh_frame")?;
    let data = file.read_section(header)?;
    let section = EhFrame::new(&data, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(header.address.0);
    let row_starts: Vec<u64> = table.rows().map(|row| row.start.0).collect();
    let mut entries = section.entries(&bases);
    let mut bytes = HEADER_BYTES;
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let fde = partial.parse(EhFrame::cie_from_offset)?;
        if let Some(FileOffset(start)) = file.offset_of(VirtualAddress(fde.initial_address())) {
            bytes += sframe_function_bytes(table, &row_starts, start, fde.len());
        }
    }
    Ok(bytes)
}

/// SFrame has 20 bytes for a function. For each change of the CFA or of rbp in it, it has an
/// address, a byte of flags, and one or two offsets.
fn sframe_function_bytes(table: &Table, row_starts: &[u64], start: u64, length: u64) -> usize {
    let first = row_starts.partition_point(|&at| at <= start);
    let end = row_starts
        .partition_point(|&at| at < start + length)
        .max(first);
    let mut changes = Vec::new();
    for &at in std::iter::once(&start).chain(&row_starts[first..end]) {
        if let Rule::Step(step) = table.rule_at(FileOffset(at)) {
            changes.push((step.cfa, step.fp));
        }
    }
    changes.dedup();

    let mut bytes = 20;
    for (cfa, fp) in changes {
        let offset = match cfa {
            Cfa::Offset { offset, .. } => offset.unsigned_abs(),
            _ => 0,
        };
        let offsets = if fp == Saved::Same { 1 } else { 2 };
        // An offset is signed, which takes one bit more.
        bytes += width(length) + 1 + offsets * width(2 * u64::from(offset));
    }
    bytes
}

/// The bytes that SFrame takes for a number.
fn width(number: u64) -> usize {
    match number {
        0..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    }
}
