//! `jit-PID.dump`, as Linux's `tools/perf/Documentation/jitdump-specification.txt` describes it. A
//! process announces one by mapping it as code.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_elf::Source;

use super::entries::{Entries, Entry, LineStart, Written};
use unspool_linux::perf::Mapped;
use unspool_linux::procfs;

/// Most of it is code, which is not kept.
pub(super) const MAX_BYTES: u64 = 1 << 30;
const MAX_RECORD_BYTES: usize = 16 << 20;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: usize = 16;
const HAS_PROCESSOR_TIMES: u64 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;

/// Whether a mapping announces a jitdump, and so is no code.
pub fn is_jitdump(mapped: &Mapped) -> bool {
    let Some(name) = mapped.path.file_name().and_then(|name| name.to_str()) else {
        return false;
    };
    let name = name.strip_suffix(" (deleted)").unwrap_or(name);
    name.starts_with("jit-") && name.ends_with(".dump")
}

/// Opens the jitdump that thread `tid` has announced. This may wait for a file system.
pub fn open_jitdump(tid: u32, mapped: &Mapped) -> Option<File> {
    let (task, Range { start, end }) = (procfs::folder(tid), &mapped.addresses);
    let inside = task.join("root").join(mapped.path.strip_prefix("/").ok()?);
    let routes = [
        task.join(format!("map_files/{start:x}-{end:x}")),
        inside,
        mapped.path.clone(),
    ];
    let is_same = |file: &File| {
        file.metadata()
            .is_ok_and(|found| found.ino() == mapped.inode)
    };
    routes
        .iter()
        .find_map(|route| Source::open_regular(route).ok().filter(is_same))
}

#[derive(Default)]
pub(super) struct Parser {
    /// From the file's header.
    flags: Option<u64>,
    /// These two come before the function that they belong to.
    lines: Option<(u64, Range<u32>)>,
    eh_frame: Option<Vec<u8>>,
    /// The latest entry at each address, for a record that moves it.
    by_start: FxHashMap<u64, usize>,
}

impl Parser {
    /// Takes the whole records from `pending`. The error says what is wrong with one.
    pub(super) fn take(
        &mut self,
        pending: &mut Vec<u8>,
        written: Written,
        entries: &mut Entries,
    ) -> Result<(), String> {
        let mut rest = &pending[..];
        loop {
            // The file's header has its size a word later than a record does.
            let (least, size_at) = if self.flags.is_none() {
                (FILE_HEADER_BYTES, 2)
            } else {
                (RECORD_HEADER_BYTES, 1)
            };
            let Some(words) = Fields(rest).take::<[u32; 4]>() else {
                break;
            };
            let size = words[size_at] as usize;
            if self.flags.is_none() && words[0] != MAGIC {
                return Err("it is not a jitdump".into());
            }
            if !(least..=MAX_RECORD_BYTES).contains(&size) {
                return Err(format!("it has a record of {size} bytes"));
            }
            let Some(record) = rest.split_off(..size) else {
                break;
            };
            match self.flags {
                None => self.flags = Fields(&record[32..]).take(),
                Some(flags) => self
                    .record(Fields(record), flags, written, entries)
                    .ok_or("it has a damaged record")?,
            }
        }
        pending.drain(..pending.len() - rest.len());
        Ok(())
    }

    fn record(
        &mut self,
        mut fields: Fields<'_>,
        flags: u64,
        seen: Written,
        entries: &mut Entries,
    ) -> Option<()> {
        let ([kind, _], time) = (fields.take::<[u32; 2]>()?, fields.take::<u64>()?);
        // Nothing says which clock it is. A writer may buffer, but cannot be early.
        let is_ours = flags & HAS_PROCESSOR_TIMES == 0 && (1..=seen.1).contains(&time);
        let written = if is_ours { Written(time, time) } else { seen };
        let (entry, eh_frame) = match kind {
            LOAD => {
                let [_ids, _, start, size, _index] = fields.take::<[u64; 5]>()?;
                let lines = self
                    .lines
                    .take()
                    .filter(|lines| lines.0 == start)
                    .map_or(0..0, |lines| lines.1);
                let name = entries.keep(fields.text()?);
                (
                    Entry {
                        start,
                        size: size.try_into().ok()?,
                        written,
                        name,
                        lines,
                    },
                    self.eh_frame.take(),
                )
            }
            MOVE => {
                let [_ids, _, from, start] = fields.take::<[u64; 4]>()?;
                let Some(old) = self.by_start.remove(&from) else {
                    return Some(());
                };
                (
                    Entry {
                        start,
                        written,
                        ..entries.dumped.as_ref()?[old].clone()
                    },
                    entries.eh_frame_at(from),
                )
            }
            DEBUG_INFO => {
                self.lines = read_lines(fields, entries);
                return Some(());
            }
            UNWINDING_INFO => {
                let [size, header, _mapped] = fields.take::<[u64; 3]>()?;
                let (data, size) = (
                    fields.0.get(..size as usize)?,
                    size.checked_sub(header)? as usize,
                );
                // The specification puts `.eh_frame_hdr`, whose first byte is 1, first. perf and
                // most writers put it last.
                let records = if data.first() == Some(&1) {
                    &data[header as usize..]
                } else {
                    &data[..size]
                };
                self.eh_frame = Some(records.to_vec()).filter(|records| !records.is_empty());
                return Some(());
            }
            _ => return Some(()),
        };
        entry.start.checked_add(entry.size.into())?;
        entries.describe(&entry, eh_frame);
        let all = entries.dumped.get_or_insert_default();
        self.by_start.insert(entry.start, all.len());
        all.push(entry);
        Some(())
    }
}

/// The address of a function, and the range of its lines in `entries`. A damaged record costs only
/// those.
fn read_lines(mut fields: Fields<'_>, entries: &mut Entries) -> Option<(u64, Range<u32>)> {
    let ([start, count], first, mut file) = (fields.take::<[u64; 2]>()?, entries.lines.len(), 0..0);
    let place = |fields: &mut Fields<'_>| {
        let (address, [line, _column]) = (fields.take::<u64>()?, fields.take::<[u32; 2]>()?);
        Some((u32::try_from(address.checked_sub(start)?).ok()?, line))
    };
    let body = fields.0;
    let stated: Option<Vec<_>> = (0..count)
        .map(|_| Some((place(&mut fields)?, fields.text()?)))
        .collect();
    // Some releases of V8 write freed memory for the file's name, zeros and all, but of the right
    // length.
    let evenly_spaced = |padding: usize| {
        let size = body
            .len()
            .checked_sub(padding)?
            .checked_div(count as usize)
            .filter(|&size| size > 16)?;
        body.chunks_exact(size)
            .take(count as usize)
            .map(|line| Some((place(&mut Fields(line))?, &[][..])))
            .collect()
    };
    for ((offset, line), name) in stated.or_else(|| (0..8).find_map(evenly_spaced))? {
        // One byte of 0xff repeats the name before.
        if name != [0xff] && name != entries.text(&file) {
            file = entries.keep(name);
        }
        entries.lines.push(LineStart {
            offset,
            line,
            file: file.clone(),
        });
    }
    entries.lines[first..].sort_by_key(|line| line.offset);
    Some((start, first as u32..entries.lines.len() as u32))
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<T: Pod>(&mut self) -> Option<T> {
        self.0
            .split_off(..size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        self.0
            .split_off(..=self.0.iter().position(|&byte| byte == 0)?)?
            .strip_suffix(&[0])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn records_of_any_content_take_no_more_memory_than_a_few_times_their_size(
            records in prop::collection::vec((0..5u32, prop::collection::vec(prop_oneof![0..40u64, any::<u64>(), Just(u64::MAX)], 0..12)), 0..8)
        ) {
            let mut bytes = bytemuck::cast_slice::<u32, u8>(&[MAGIC, 1, 40, 0, 0, 0, 0, 0, 0, 0]).to_vec();
            for (kind, words) in records {
                bytes.extend(bytemuck::cast_slice::<u32, u8>(&[kind, 16 + 8 * words.len() as u32, 1, 0]));
                bytes.extend(bytemuck::cast_slice::<u64, u8>(&words));
            }
            let (mut entries, size) = (Entries::default(), bytes.len());
            let _ = Parser::default().take(&mut bytes, Written(0, 5), &mut entries);
            for entry in entries.dumped.iter().flatten() {
                let _ = (entries.source(entry, 3), entries.rule_at(entry.start, 9));
            }
            prop_assert!(entries.bytes() <= 4 * size);
        }
    }
}
