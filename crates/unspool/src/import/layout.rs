//! Checks that the sizes and counts in a `perf.data` fit within it. `linux-perf-data` allocates whatever
//! they say, and an allocation that fails ends the process.
//!
//! Linux's `tools/perf/Documentation/perf.data-file-format.txt` has the layout.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::linux_perf_event_reader::RecordType;
use linux_perf_data::linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_data::{Feature, FeatureSet, UserRecordType};

pub(crate) const MAGIC: &[u8; 8] = b"PERFILE2";

pub(super) const DAMAGED: &str = "it is perf.data, but cut short or damaged";
pub(super) const OTHER_WAY: &str = "give the text of `perf script`";

const PIPE_HEADER_SIZE: u64 = 16;
const RECORD_HEADER_SIZE: u64 = 8;
/// An entry of the table of features: an offset and a size.
const SECTION_SIZE: u64 = 16;
/// Where the body of a `PERF_RECORD_MMAP2` has the length of its build id.
const BUILD_ID_LENGTH_AT: usize = 32;
const LONGEST_BUILD_ID: u8 = 20;

pub(super) enum Layout {
    /// A header says where the records and the features are.
    File,
    /// From `perf record -o -`, where the features are records too.
    Pipe,
}

pub(super) fn check(file: &File) -> Result<Layout> {
    let length = file.metadata()?.len();
    let [_magic, header_size] = words_at(file, 0)?;
    if header_size == PIPE_HEADER_SIZE {
        check_records(file, PIPE_HEADER_SIZE..length)?;
        return Ok(Layout::Pipe);
    }

    let header: [u64; 13] = words_at(file, 0)?;
    let [_, _, _, _, _, data_offset, data_size, _, _, features @ ..] = header;
    ensure!(
        data_size > 0,
        "it is perf.data, but `perf record` has not finished it: that is still running, or was killed"
    );
    let data = section(data_offset, data_size, length)?;
    check_features(file, FeatureSet(features), data.end, length)?;
    check_records(file, data)?;
    Ok(Layout::File)
}

fn words_at<const COUNT: usize>(file: &File, offset: u64) -> Result<[u64; COUNT]> {
    let mut bytes = [[0; 8]; COUNT];
    let outcome = file.read_exact_at(bytes.as_flattened_mut(), offset);
    outcome.ok().context(DAMAGED)?;
    Ok(bytes.map(u64::from_le_bytes))
}

fn section(offset: u64, size: u64, length: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(size).filter(|&end| end <= length);
    let end = end.with_context(|| format!("{DAMAGED}: a part lies beyond its {length} bytes"))?;
    Ok(offset..end)
}

fn check_features(file: &File, features: FeatureSet, table: u64, length: u64) -> Result<()> {
    ensure!(
        features.has_feature(Feature::EVENT_DESC),
        "it is perf.data that does not name its events; {OTHER_WAY}"
    );
    ensure!(
        !features.has_feature(Feature::DIR_FORMAT),
        "it is only one part of what `perf record --threads` wrote; {OTHER_WAY}"
    );
    let mut unclaimed = length;
    for (index, feature) in (0..).zip(features.iter()) {
        let [offset, size] = words_at(file, table + index * SECTION_SIZE)?;
        section(offset, size, length)?;
        unclaimed = unclaimed.checked_sub(size).context(DAMAGED)?;
        if feature == Feature::EVENT_DESC {
            let mut bytes = vec![0; size as usize];
            file.read_exact_at(&mut bytes, offset)?;
            check_events(&bytes).context(DAMAGED)?;
        }
    }
    Ok(())
}

/// `None` if the list of events is longer than `bytes`.
fn check_events(mut bytes: &[u8]) -> Option<()> {
    let count = take_u32(&mut bytes)?;
    let attributes_size = take_u32(&mut bytes)?;
    for _ in 0..count {
        bytes.split_off(..attributes_size)?;
        let ids = take_u32(&mut bytes)?;
        let name_length = take_u32(&mut bytes)?;
        bytes.split_off(..name_length + 8 * ids)?;
    }
    Some(())
}

fn take_u32(bytes: &mut &[u8]) -> Option<usize> {
    let (number, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes(*number) as usize)
}

fn check_records(file: &File, mut left: Range<u64>) -> Result<()> {
    // Most of a file with copies of stacks is skipped, so a larger buffer would be filled for nothing.
    let mut reader = BufReader::with_capacity(1024, file);
    reader.seek(SeekFrom::Start(left.start))?;
    while !left.is_empty() {
        let offset = left.start;
        let damaged = || format!("{DAMAGED}, in the record at byte {offset}");
        let mut header = [0; RECORD_HEADER_SIZE as usize];
        reader.read_exact(&mut header).ok().with_context(damaged)?;
        let kind = RecordType(u32::from_le_bytes([
            header[0], header[1], header[2], header[3],
        ]));
        let misc = u16::from_le_bytes([header[4], header[5]]);
        let size = u64::from(u16::from_le_bytes([header[6], header[7]]));
        left.start += size;
        ensure!(
            size >= RECORD_HEADER_SIZE && left.start <= left.end,
            damaged()
        );
        check_kind(kind)?;

        let body_size = size - RECORD_HEADER_SIZE;
        let has_build_id = kind == RecordType::MMAP2 && misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0;
        let is_feature = kind == UserRecordType::PERF_HEADER_FEATURE.record_type();
        if !has_build_id && !is_feature {
            reader.seek_relative(body_size as i64)?;
            continue;
        }
        let mut body = vec![0; body_size as usize];
        reader.read_exact(&mut body)?;
        if has_build_id {
            let id_length = body.get(BUILD_ID_LENGTH_AT);
            ensure!(
                id_length.is_some_and(|&it| it <= LONGEST_BUILD_ID),
                damaged()
            );
        } else if body.starts_with(&Feature::EVENT_DESC.0.to_le_bytes()) {
            // The feature's number takes 8 bytes.
            body.get(8..).and_then(check_events).with_context(damaged)?;
        }
    }
    Ok(())
}

/// These hold other records, or are followed by bytes that their sizes do not count.
fn check_kind(kind: RecordType) -> Result<()> {
    match UserRecordType::try_from(kind) {
        Some(UserRecordType::PERF_COMPRESSED | UserRecordType::PERF_COMPRESSED2) => {
            bail!("it was recorded with -z; record without, or {OTHER_WAY}")
        }
        Some(UserRecordType::PERF_AUXTRACE) => {
            bail!("it holds a trace of the hardware's, such as Intel PT; {OTHER_WAY}")
        }
        Some(UserRecordType::PERF_HEADER_TRACING_DATA) => {
            bail!(
                "it is of tracepoints and was written to a pipe; record to a file, or {OTHER_WAY}"
            )
        }
        _ => Ok(()),
    }
}
