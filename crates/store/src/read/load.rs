//! From rows to the parts of a profile.

use rusqlite::Connection;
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
    let mut loader = Loader::new(connection, Profile::default());
    for id in
        connection.prepare("SELECT id FROM frames WHERE lines IS NULL")?.query_map([], |row| row.get::<_, i64>(0))?
    {
        loader.frame(id? as u64)?;
    }
    Ok(loader.profile)
}

pub(super) struct Loader<'a> {
    connection: &'a Connection,
    pub(super) profile: Profile,
    /// The frames whose names have not been looked up.
    pub(super) unnamed: Vec<FrameId>,
    mappings: FxHashMap<i64, MappingId>,
    frames: FxHashMap<u64, FrameId>,
    functions: FxHashMap<u64, Line>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(connection: &'a Connection, profile: Profile) -> Self {
        let (unnamed, mappings, frames, functions) = Default::default();
        Self { connection, profile, unnamed, mappings, frames, functions }
    }

    /// Adds the stacks with these ids, which are in order.
    pub(super) fn stacks(&mut self, ids: &[u64]) -> Result<()> {
        /// Stepping over this many rows costs about as much as searching for one.
        const NEAR: u64 = 16;
        let mut statement =
            self.connection.prepare("SELECT id, frames, cut FROM stacks WHERE id BETWEEN ? AND ? ORDER BY id")?;
        let mut frames = Vec::new();
        for mut run in ids.chunk_by(|a, b| b - a <= NEAR) {
            let mut rows = statement.query([run[0] as i64, run[run.len() - 1] as i64])?;
            while let Some(&wanted) = run.first() {
                let row = rows.next()?.ok_or_else(|| Error::Damaged(format!("stack {wanted} is missing")))?;
                if row.get::<_, i64>(0)? as u64 == wanted {
                    let mut numbers = list(row, 1)?;
                    frames.clear();
                    while !numbers.is_empty() {
                        frames.push(self.frame(numbers.take()?)?);
                    }
                    self.profile.stacks.push(Stack { frames: frames.clone(), truncated: row.get(2)? });
                    run = &run[1..];
                }
            }
        }
        Ok(())
    }

    fn frame(&mut self, id: u64) -> Result<FrameId> {
        if let Some(&known) = self.frames.get(&id) {
            return Ok(known);
        }
        let mut statement =
            self.connection.prepare_cached("SELECT mapping, address, lines FROM frames WHERE id = ?")?;
        let (mapping, address, stored) =
            statement.query_row([id as i64], |row| <(i64, i64, Option<Vec<u8>>)>::try_from(row))?;
        let (new, mut lines) = (FrameId(self.profile.frames.len() as u32), Vec::new());
        let mut numbers = crate::numbers::Numbers(stored.as_deref().unwrap_or_default());
        while !numbers.is_empty() {
            let function = self.function(numbers.take()?)?;
            lines.push(Line { line: Some(numbers.take()? as u32).filter(|&line| line > 0), ..function });
        }
        let mapping = self.mapping(mapping)?;
        self.profile.frames.push(Frame { mapping, address: address as u64, lines });
        self.unnamed.extend(stored.is_none().then_some(new));
        self.frames.insert(id, new);
        Ok(new)
    }

    fn function(&mut self, id: u64) -> Result<Line> {
        if !self.functions.contains_key(&id) {
            let mut statement = self.connection.prepare_cached("SELECT name, file FROM functions WHERE id = ?")?;
            let (function, file) = statement.query_row([id as i64], |row| row.try_into())?;
            self.functions.insert(id, Line { function, file, line: None });
        }
        Ok(self.functions[&id].clone())
    }

    fn mapping(&mut self, id: i64) -> Result<MappingId> {
        if !self.mappings.contains_key(&id) {
            let select = "SELECT path, build_id, code_hash, start, end, file_offset FROM mappings WHERE id = ?";
            let (path, build_id, code_hash, start, end, file_offset): (_, _, Option<i64>, i64, i64, i64) =
                self.connection.prepare_cached(select)?.query_row([id], |row| row.try_into())?;
            let [start, end, file_offset] = [start, end, file_offset].map(i64::cast_unsigned);
            self.mappings.insert(id, MappingId(self.profile.mappings.len() as u32));
            self.profile.mappings.push(Mapping {
                path,
                build_id,
                code_hash: code_hash.map(i64::cast_unsigned),
                start,
                end,
                file_offset,
            });
        }
        Ok(self.mappings[&id])
    }
}
