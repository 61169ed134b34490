//! `jit-PID.dump`, as Linux's `tools/perf/Documentation/jitdump-specification.txt` describes it. A
//! process announces one by mapping it as code.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_elf::Source;
use unspool_linux::perf::Mapped;
use unspool_linux::procfs;

use super::entries::{Entries, Entry, LineStart, Written};

/// Most of it is code, which is not kept.
pub(super) const MAX_BYTES: u64 = 1 << 30;
const MAX_RECORD_BYTES: usize = 16 << 20;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: usize = 16;
/// The size of a line in a `DEBUG_INFO` record, without its file's name.
const LINE_HEADER_BYTES: usize = 16;
/// In the file's flags: its times are in the processor's cycles.
const HAS_PROCESSOR_TIMES: u64 = 1;

// The kinds of record.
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
    let task = procfs::folder(tid);
    let Range { start, end } = &mapped.addresses;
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
    /// From the file's header, once that has been read.
    flags: Option<u64>,
    /// These two come before the function that they belong to.
    lines: Option<Lines>,
    eh_frame: Option<Vec<u8>>,
    /// The index of the latest entry at each address, for a record that moves it.
    by_start: FxHashMap<u64, usize>,
}

/// The source lines of the function at `start`.
struct Lines {
    start: u64,
    /// Into [`Entries::lines`].
    indices: Range<u32>,
}

/// One line of a `DEBUG_INFO` record.
struct StatedLine<'a> {
    offset: u32,
    line: u32,
    file: &'a [u8],
}

impl Parser {
    /// Takes the whole records from `pending`. The error says what is wrong with one.
    pub(super) fn take(
        &mut self,
        pending: &mut Vec<u8>,
        seen: Written,
        entries: &mut Entries,
    ) -> Result<(), String> {
        let mut rest = &pending[..];
        while let Some(size) = self.size_of_next(rest)?
            && let Some(record) = rest.split_off(..size)
        {
            match self.flags {
                // The flags are the last word of the specified header.
                None => self.flags = Fields(&record[FILE_HEADER_BYTES - 8..]).take(),
                Some(flags) => self
                    .take_record(Fields(record), flags, seen, entries)
                    .ok_or("it has a damaged record")?,
            }
        }
        pending.drain(..pending.len() - rest.len());
        Ok(())
    }

    /// The size of the header or the record that `bytes` start with, if enough of it is there.
    fn size_of_next(&self, bytes: &[u8]) -> Result<Option<usize>, String> {
        let Some(words) = Fields(bytes).take::<[u32; 4]>() else {
            return Ok(None);
        };
        let (size, least) = match (self.flags, words) {
            (None, [MAGIC, _version, size, _machine]) => (size as usize, FILE_HEADER_BYTES),
            (None, _) => return Err("it is not a jitdump".into()),
            (Some(_), [_kind, size, ..]) => (size as usize, RECORD_HEADER_BYTES),
        };
        if !(least..=MAX_RECORD_BYTES).contains(&size) {
            return Err(format!("it has a record of {size} bytes"));
        }
        Ok(Some(size))
    }

    /// `seen` is when the record appeared in the file. `None` if it is damaged.
    fn take_record(
        &mut self,
        mut fields: Fields<'_>,
        flags: u64,
        seen: Written,
        entries: &mut Entries,
    ) -> Option<()> {
        let [kind, _size] = fields.take::<[u32; 2]>()?;
        let time = fields.take::<u64>()?;
        // Nothing says which clock the time is from. A writer may buffer, but a time from our clock
        // cannot be later than the record's appearance.
        let mut written = seen;
        if flags & HAS_PROCESSOR_TIMES == 0 && (1..=seen.by).contains(&time) {
            written = Written {
                after: time,
                by: time,
            };
        }
        match kind {
            LOAD => self.take_load(fields, written, entries),
            MOVE => self.take_move(fields, written, entries),
            UNWINDING_INFO => self.take_unwinding_info(fields),
            DEBUG_INFO => {
                // A damaged one costs only its lines.
                self.lines = read_lines(fields, entries);
                Some(())
            }
            _ => Some(()),
        }
    }

    fn take_load(
        &mut self,
        mut fields: Fields<'_>,
        written: Written,
        entries: &mut Entries,
    ) -> Option<()> {
        let [_ids, _virtual_address, start, size, _index] = fields.take::<[u64; 5]>()?;
        let lines = match self.lines.take() {
            Some(lines) if lines.start == start => lines.indices,
            _ => 0..0,
        };
        let entry = Entry {
            start,
            size: size.try_into().ok()?,
            written,
            name: entries.keep(fields.text()?),
            lines,
        };
        let eh_frame = self.eh_frame.take();
        self.add(entry, eh_frame, entries)
    }

    fn take_move(
        &mut self,
        mut fields: Fields<'_>,
        written: Written,
        entries: &mut Entries,
    ) -> Option<()> {
        let [_ids, _virtual_address, from, start] = fields.take::<[u64; 4]>()?;
        let Some(index) = self.by_start.remove(&from) else {
            return Some(());
        };
        let entry = Entry {
            start,
            written,
            ..entries.dumped.as_ref()?[index].clone()
        };
        self.add(entry, entries.eh_frame_at(from), entries)
    }

    fn take_unwinding_info(&mut self, mut fields: Fields<'_>) -> Option<()> {
        let [size, header_size, _mapped_size] = fields.take::<[u64; 3]>()?;
        let data = fields.0.get(..size as usize)?;
        let records_size = size.checked_sub(header_size)? as usize;
        // The specification puts `.eh_frame_hdr`, whose first byte is 1, first. perf and most
        // writers put it last.
        let records = if data.first() == Some(&1) {
            &data[header_size as usize..]
        } else {
            &data[..records_size]
        };
        self.eh_frame = (!records.is_empty()).then(|| records.to_vec());
        Some(())
    }

    fn add(
        &mut self,
        entry: Entry,
        eh_frame: Option<Vec<u8>>,
        entries: &mut Entries,
    ) -> Option<()> {
        entry.start.checked_add(entry.size.into())?;
        entries.describe(&entry, eh_frame);
        let all = entries.dumped.get_or_insert_default();
        self.by_start.insert(entry.start, all.len());
        all.push(entry);
        Some(())
    }
}

/// Adds the lines of a `DEBUG_INFO` record to `entries`.
fn read_lines(mut fields: Fields<'_>, entries: &mut Entries) -> Option<Lines> {
    /// A name of just this byte repeats the name before.
    const SAME_FILE: &[u8] = &[0xff];

    let [start, count] = fields.take::<[u64; 2]>()?;
    let body = fields.0;
    let stated = lines_with_names(body, start, count)
        .or_else(|| (0..8).find_map(|padding| evenly_spaced_lines(body, start, count, padding)))?;

    let first = entries.lines.len();
    let mut file = 0..0;
    for each in stated {
        if each.file != SAME_FILE && each.file != entries.text(&file) {
            file = entries.keep(each.file);
        }
        entries.lines.push(LineStart {
            offset: each.offset,
            line: each.line,
            file: file.clone(),
        });
    }
    entries.lines[first..].sort_by_key(|line| line.offset);
    Some(Lines {
        start,
        indices: first as u32..entries.lines.len() as u32,
    })
}

fn lines_with_names(body: &[u8], start: u64, count: u64) -> Option<Vec<StatedLine<'_>>> {
    let mut fields = Fields(body);
    let mut lines = Vec::new();
    for _ in 0..count {
        let mut line = take_line_header(&mut fields, start)?;
        line.file = fields.text()?;
        lines.push(line);
    }
    Some(lines)
}

/// Some releases of V8 write freed memory for the file's name, zeros and all, but of the right
/// length. The lines are then found by dividing up the record, less the `padding` at its end.
fn evenly_spaced_lines(
    body: &[u8],
    start: u64,
    count: u64,
    padding: usize,
) -> Option<Vec<StatedLine<'_>>> {
    let total = body.len().checked_sub(padding)?;
    let size = total.checked_div(count as usize)?;
    if size <= LINE_HEADER_BYTES {
        return None;
    }
    let mut lines = Vec::new();
    for bytes in body.chunks_exact(size).take(count as usize) {
        lines.push(take_line_header(&mut Fields(bytes), start)?);
    }
    Some(lines)
}

/// A line of the function at `start`, without its file.
fn take_line_header<'a>(fields: &mut Fields<'a>, start: u64) -> Option<StatedLine<'a>> {
    let address = fields.take::<u64>()?;
    let [line, _column] = fields.take::<[u32; 2]>()?;
    Some(StatedLine {
        offset: address.checked_sub(start)?.try_into().ok()?,
        line,
        file: &[],
    })
}

/// What is left to read of a record.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<T: Pod>(&mut self) -> Option<T> {
        let bytes = self.0.split_off(..size_of::<T>())?;
        Some(bytemuck::pod_read_unaligned(bytes))
    }

    /// Takes the bytes up to a zero, and that zero.
    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        let text = &self.0[..length];
        self.0 = &self.0[length + 1..];
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The kind of a record, and the words that follow its header.
    fn record() -> impl Strategy<Value = (u32, Vec<u64>)> {
        let word = prop_oneof![0..40u64, any::<u64>(), Just(u64::MAX)];
        (0..5u32, prop::collection::vec(word, 0..12))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn records_of_any_content_take_no_more_memory_than_a_few_times_their_size(
            records in prop::collection::vec(record(), 0..8)
        ) {
            let file_header = [MAGIC, 1, 40, 0, 0, 0, 0, 0, 0, 0];
            let mut bytes: Vec<u8> = bytemuck::cast_slice(&file_header).to_vec();
            for (kind, words) in records {
                let header = [kind, 16 + 8 * words.len() as u32, 1, 0];
                bytes.extend_from_slice(bytemuck::cast_slice(&header));
                bytes.extend_from_slice(bytemuck::cast_slice(&words));
            }
            let size = bytes.len();
            let mut entries = Entries::default();
            let _ = Parser::default().take(&mut bytes, Written { after: 0, by: 5 }, &mut entries);
            for entry in entries.dumped.iter().flatten() {
                entries.source(entry, 3);
                entries.rule_at(entry.start, 9);
            }
            prop_assert!(entries.bytes() <= 4 * size);
        }
    }
}
