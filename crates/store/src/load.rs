//! Reads stacks, frames, mappings and functions by their ids, and numbers them as a profile does.

use std::ops::Range;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;
use unspool_profile::{Code, Frame, FrameId, Line, Mapping, MappingId, Stack};

use crate::code;
use crate::error::{Error, Result};
use crate::numbers::Numbers;
use crate::schema::Version;

/// Frames, with the mappings that they point into.
#[derive(Clone, Debug, Default)]
pub struct FrameTable {
    /// What [`Frame::mapping`] is an index into.
    pub mappings: Vec<Mapping>,
    /// The frames.
    pub frames: Vec<Frame>,
}

pub(crate) struct LoadedStacks {
    pub(crate) stacks: Vec<Stack>,
    /// The id in the store of each frame that `stacks` refers to.
    pub(crate) frame_ids: Vec<u64>,
}

pub(crate) struct LoadedFrames {
    pub(crate) table: FrameTable,
    /// Those whose names have not been looked up.
    pub(crate) unnamed: Vec<FrameId>,
}

/// The stacks with these distinct ids, in the same order.
pub(crate) fn stacks(connection: &Connection, ids: &[u64]) -> Result<LoadedStacks> {
    let mut numbering = Numbering::default();
    // Each stack is gathered here and then copied, so that it is allocated once, at its size.
    let mut frames = Vec::new();
    let stacks = rows(connection, "stacks", "frames, cut", ids, |row| {
        let mut numbers = Numbers::in_column(row, 1)?;
        frames.clear();
        while !numbers.is_empty() {
            frames.push(FrameId(numbering.index(numbers.take()?)));
        }
        Ok(Stack {
            frames: frames.clone(),
            truncated: row.get(2)?,
        })
    })?;
    Ok(LoadedStacks {
        stacks,
        frame_ids: numbering.ids,
    })
}

/// The frames with these distinct ids, in the same order.
pub(crate) fn frames(
    connection: &Connection,
    version: Version,
    ids: &[u64],
) -> Result<LoadedFrames> {
    let columns = match version {
        Version::One => "mapping, address, lines, NULL, NULL",
        Version::Two => "mapping, address, lines, language, execution",
    };
    let mut references = References::default();
    let stored = rows(connection, "frames", columns, ids, |row| {
        references.read_frame(row)
    })?;
    let functions = functions(connection, &references.functions.ids)?;
    let mappings = mappings(connection, &references.mappings.ids)?;

    let mut frames = Vec::with_capacity(stored.len());
    let mut unnamed = Vec::new();
    for row in stored {
        if row.lines.is_none() {
            unnamed.push(FrameId(frames.len() as u32));
        }
        let lines = &references.lines[row.lines.unwrap_or_default()];
        let lines = lines.iter().map(|line| line.resolve(&functions)).collect();
        let mut frame = Frame::new(row.mapping, row.address, lines);
        let mapping = &mappings[row.mapping.index()];
        frame.drop_placeholder(mapping);
        match row.code {
            Some(code) => frame.code = code,
            None => frame.infer_code(mapping),
        }
        frames.push(frame);
    }
    Ok(LoadedFrames {
        table: FrameTable { mappings, frames },
        unnamed,
    })
}

/// A row of `frames`, before the rows that it refers to have been read.
struct StoredFrame {
    mapping: MappingId,
    address: u64,
    /// A part of [`References::lines`], or `None` if its names have not been looked up.
    lines: Option<Range<usize>>,
    /// `None` if version 1 wrote the row.
    code: Option<Code>,
}

struct StoredLine {
    /// Its number in [`References::functions`].
    function: u32,
    /// Zero if it is not known.
    line: u32,
}

impl StoredLine {
    fn resolve(&self, functions: &[Line]) -> Line {
        let mut line = functions[self.function as usize].clone();
        if self.line > 0 {
            line.line = Some(self.line);
        }
        line
    }
}

/// What the frames that have been read refer to.
#[derive(Default)]
struct References {
    mappings: Numbering,
    functions: Numbering,
    lines: Vec<StoredLine>,
}

impl References {
    fn read_frame(&mut self, row: &Row<'_>) -> Result<StoredFrame> {
        let first_line = self.lines.len();
        let mut numbers = Numbers::in_column(row, 3)?;
        while !numbers.is_empty() {
            let function = self.functions.index(numbers.take()?);
            let line = numbers.take()? as u32;
            self.lines.push(StoredLine { function, line });
        }
        let lines = match row.get_ref(3)? {
            ValueRef::Null => None,
            _ => Some(first_line..self.lines.len()),
        };
        let language = row.get_ref(4)?.as_str_or_null()?;
        let code = match row.get(5)? {
            Some(execution) => Some(code::from_columns(language, execution)?),
            None => None,
        };
        Ok(StoredFrame {
            mapping: MappingId(self.mappings.index(unsigned(row, 1)?)),
            address: unsigned(row, 2)?,
            lines,
            code,
        })
    }
}

/// Each function as a line that has no number yet.
fn functions(connection: &Connection, ids: &[u64]) -> Result<Vec<Line>> {
    rows(connection, "functions", "name, file", ids, |row| {
        Ok(Line {
            function: row.get(1)?,
            file: row.get(2)?,
            line: None,
        })
    })
}

fn mappings(connection: &Connection, ids: &[u64]) -> Result<Vec<Mapping>> {
    let columns = "path, build_id, code_hash, start, end, file_offset";
    rows(connection, "mappings", columns, ids, |row| {
        Ok(Mapping {
            path: row.get(1)?,
            build_id: row.get(2)?,
            code_hash: row.get::<_, Option<i64>>(3)?.map(i64::cast_unsigned),
            start: unsigned(row, 4)?,
            end: unsigned(row, 5)?,
            file_offset: unsigned(row, 6)?,
        })
    })
}

/// SQLite's integers are signed, so an unsigned one is stored as the signed one with its bits.
fn unsigned(row: &Row<'_>, column: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(column)?.cast_unsigned())
}

/// What `read` makes of the row with each of these distinct ids, which has `columns` after its id.
/// The rows are read in the table's order, which is fastest, and given in that of `ids`.
fn rows<T>(
    connection: &Connection,
    table: &str,
    columns: &str,
    ids: &[u64],
    mut read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    /// Stepping over this many rows costs about as much as searching for one.
    const NEAR: u64 = 16;

    struct Wanted {
        id: u64,
        /// Its index in `ids`.
        position: usize,
    }

    let mut statement = connection.prepare(&format!(
        "SELECT id, {columns} FROM {table} WHERE id BETWEEN ? AND ? ORDER BY id"
    ))?;
    let mut wanted = Vec::with_capacity(ids.len());
    for (position, &id) in ids.iter().enumerate() {
        wanted.push(Wanted { id, position });
    }
    wanted.sort_unstable_by_key(|each| each.id);

    let mut results: Vec<Option<T>> = ids.iter().map(|_| None).collect();
    for mut run in wanted.chunk_by(|a, b| b.id - a.id <= NEAR) {
        let mut rows = statement.query([run[0].id as i64, run[run.len() - 1].id as i64])?;
        while let [next, rest @ ..] = run {
            let Some(row) = rows.next()? else {
                return Err(Error::Damaged(format!(
                    "row {} of {table} is missing",
                    next.id
                )));
            };
            if unsigned(row, 0)? == next.id {
                results[next.position] = Some(read(row)?);
                run = rest;
            }
        }
    }
    Ok(results.into_iter().flatten().collect())
}

/// Numbers ids from zero, in the order that they are first seen.
#[derive(Default)]
struct Numbering {
    /// The ids, by their numbers.
    ids: Vec<u64>,
    /// For 64 ids in a row, the number of each plus one, or zero if it has none yet. Ids come in
    /// runs, so such pages take less of the processor's caches than an entry for each id would.
    pages: FxHashMap<u64, Box<[u32; 64]>>,
}

impl Numbering {
    #[inline]
    fn index(&mut self, id: u64) -> u32 {
        let page = self
            .pages
            .entry(id / 64)
            .or_insert_with(|| Box::new([0; 64]));
        let slot = &mut page[id as usize % 64];
        if *slot == 0 {
            self.ids.push(id);
            *slot = self.ids.len() as u32;
        }
        *slot - 1
    }
}
