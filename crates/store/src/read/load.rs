//! From rows to the parts of a profile.

use std::ops::Range;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;
use unspool_profile::{Frame, FrameId, Line, Mapping, MappingId, Profile, Stack};

use crate::prune::list;
use crate::{Error, Labels, Result};

pub(super) fn labels(connection: &Connection, id: u64) -> Result<Labels> {
    let text: String = connection
        .prepare_cached("SELECT labels FROM label_sets WHERE id = ?")?
        .query_row([id as i64], |row| row.get(0))?;
    serde_json::from_str(&text).map_err(|error| Error::Damaged(format!("label set {id}: {error}")))
}

pub(crate) fn unnamed(connection: &Connection) -> Result<Profile> {
    let (connection, mut profile) = (connection.unchecked_transaction()?, Profile::default());
    // Version 0.1 left a frame in a file with no lines at all if it found no name, and so without
    // its function's start.
    let mut select = connection.prepare(
        "SELECT id FROM frames WHERE lines IS NULL
         OR lines = x'' AND mapping IN (SELECT id FROM mappings WHERE code_hash IS NOT NULL)",
    )?;
    let ids = select.query_map([], |row| row.get(0).map(i64::cast_unsigned))?;
    frames(
        &connection,
        &ids.collect::<rusqlite::Result<Vec<_>>>()?,
        &mut profile,
    )?;
    Ok(profile)
}

/// Gives a profile the stacks with these ids, and says which of their frames' names have not been
/// looked up.
pub(super) fn stacks(
    connection: &Connection,
    ids: &[u64],
    profile: &mut Profile,
) -> Result<Vec<FrameId>> {
    let (mut used, mut own) = (Numbering::default(), Vec::new());
    profile.stacks = rows(connection, "stacks", "frames, cut", ids, |row| {
        let mut numbers = list(row, 1)?;
        own.clear();
        while !numbers.is_empty() {
            own.push(FrameId(used.index(numbers.take()?)));
        }
        Ok(Stack {
            frames: own.clone(),
            truncated: row.get(2)?,
        })
    })?;
    frames(connection, &used.ids, profile)
}

fn frames(connection: &Connection, ids: &[u64], profile: &mut Profile) -> Result<Vec<FrameId>> {
    let (mut mappings, mut functions, mut lines) =
        (Numbering::default(), Numbering::default(), Vec::new());
    let stored = rows(
        connection,
        "frames",
        "mapping, address, lines",
        ids,
        |row| {
            let (mut numbers, first) = (list(row, 3)?, lines.len());
            while !numbers.is_empty() {
                lines.push((functions.index(numbers.take()?), numbers.take()? as u32));
            }
            let mapping = MappingId(mappings.index(row.get::<_, i64>(1)? as u64));
            let frame = Frame::new(mapping, row.get::<_, i64>(2)? as u64, Vec::new());
            Ok((
                frame,
                (row.get_ref(3)? != ValueRef::Null).then_some(first..lines.len()),
            ))
        },
    )?;
    let functions = rows(
        connection,
        "functions",
        "name, file",
        &functions.ids,
        |row| {
            Ok(Line {
                function: row.get(1)?,
                file: row.get(2)?,
                line: None,
            })
        },
    )?;
    let columns = "path, build_id, code_hash, start, end, file_offset";
    profile.mappings = rows(connection, "mappings", columns, &mappings.ids, |row| {
        let (_, path, build_id, code_hash, start, end, file_offset): (
            i64,
            _,
            _,
            Option<i64>,
            i64,
            i64,
            i64,
        ) = row.try_into()?;
        let [start, end, file_offset] = [start, end, file_offset].map(i64::cast_unsigned);
        Ok(Mapping {
            path,
            build_id,
            code_hash: code_hash.map(i64::cast_unsigned),
            start,
            end,
            file_offset,
        })
    })?;
    let unnamed = (0..)
        .map(FrameId)
        .zip(&stored)
        .filter(|(_, (_, lines))| lines.is_none())
        .map(|(id, _)| id)
        .collect();
    let line = |&(function, line): &(u32, u32)| Line {
        line: Some(line).filter(|&line| line > 0),
        ..functions[function as usize].clone()
    };
    let name = |(frame, own): (Frame, Option<Range<usize>>)| Frame {
        lines: lines[own.unwrap_or_default()].iter().map(line).collect(),
        ..frame
    };
    profile.frames = stored.into_iter().map(name).collect();
    for frame in &mut profile.frames {
        frame.infer_code(&profile.mappings[frame.mapping.index()]);
        frame.drop_placeholder(&profile.mappings[frame.mapping.0 as usize]);
    }
    Ok(unnamed)
}

/// What `read` makes of the row with each of these distinct ids, which has `columns` after its id.
/// They are read in the table's order, and given in that of `ids`.
fn rows<T>(
    connection: &Connection,
    table: &str,
    columns: &str,
    ids: &[u64],
    mut read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    /// Stepping over this many rows costs about as much as searching for one.
    const NEAR: u64 = 16;
    let mut statement = connection.prepare(&format!(
        "SELECT id, {columns} FROM {table} WHERE id BETWEEN ? AND ? ORDER BY id"
    ))?;
    let mut order: Vec<_> = ids.iter().copied().zip(0..).collect();
    order.sort_unstable();
    let mut found: Vec<_> = ids.iter().map(|_| None).collect();
    for mut run in order.chunk_by(|a, b| b.0 - a.0 <= NEAR) {
        let mut rows = statement.query([run[0].0 as i64, run[run.len() - 1].0 as i64])?;
        while let Some(&(wanted, place)) = run.first() {
            let row = rows
                .next()?
                .ok_or_else(|| Error::Damaged(format!("row {wanted} of {table} is missing")))?;
            if row.get::<_, i64>(0)? as u64 == wanted {
                found[place] = Some(read(row)?);
                run = &run[1..];
            }
        }
    }
    Ok(found.into_iter().flatten().collect())
}

/// Numbers ids in the order that they are first seen. They come in runs, so pages of them take less
/// of the processor's caches than an entry for each would.
#[derive(Default)]
struct Numbering {
    ids: Vec<u64>,
    /// Each number is there plus one.
    pages: FxHashMap<u64, Box<[u32; 64]>>,
}

impl Numbering {
    #[inline]
    fn index(&mut self, id: u64) -> u32 {
        let place = &mut self
            .pages
            .entry(id / 64)
            .or_insert_with(|| Box::new([0; 64]))[id as usize % 64];
        if *place == 0 {
            self.ids.push(id);
            *place = self.ids.len() as u32;
        }
        *place - 1
    }
}
