//! The rows that intervals share, such as stacks and frames. Each is stored once: it is looked up
//! by its content, and inserted only if it is new.

use rusqlite::{Connection, OptionalExtension, Params, params};
use rustc_hash::FxHashMap;
use unspool_profile::{Frame, Labels, Line, Mapping, Measure, Stack};
use xxhash_rust::xxh3::xxh3_128;

use crate::code;
use crate::error::Result;
use crate::numbers::{pack, put};
use crate::query::THREAD;

/// The ids of recent frames and stacks, which spare searches of the tables' indexes.
#[derive(Default)]
pub(super) struct IdCache {
    frames: FxHashMap<FrameKey, i64>,
    /// By their hashes.
    stacks: FxHashMap<u128, i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameKey {
    mapping: i64,
    address: i64,
}

impl IdCache {
    const MAX_ENTRIES: usize = 100_000;

    pub(super) fn clear(&mut self) {
        self.frames.clear();
        self.stacks.clear();
    }

    pub(super) fn clear_if_full(&mut self) {
        if self.frames.len() + self.stacks.len() > Self::MAX_ENTRIES {
            self.clear();
        }
    }
}

pub(super) struct FrameRow {
    pub(super) id: i64,
    /// The row is new, and its names are still to be looked up in its file.
    pub(super) wants_names: bool,
}

/// Gives the ids of rows, within one transaction.
pub(super) struct SharedRows<'a> {
    connection: &'a Connection,
    cache: &'a mut IdCache,
}

impl<'a> SharedRows<'a> {
    pub(super) fn new(connection: &'a Connection, cache: &'a mut IdCache) -> Self {
        Self { connection, cache }
    }

    fn find(&self, select: &str, key: impl Params) -> Result<Option<i64>> {
        let mut statement = self.connection.prepare_cached(select)?;
        Ok(statement.query_row(key, |row| row.get(0)).optional()?)
    }

    /// Gives the id of the new row.
    pub(super) fn insert(&self, insert: &str, values: impl Params) -> Result<i64> {
        Ok(self.connection.prepare_cached(insert)?.insert(values)?)
    }

    pub(super) fn measure(&self, measure: &Measure) -> Result<i64> {
        let Measure { name, unit } = measure;
        let select = "SELECT id FROM measures WHERE name = ? AND unit = ?";
        if let Some(id) = self.find(select, [name, unit])? {
            return Ok(id);
        }
        self.insert("INSERT INTO measures VALUES (NULL, ?, ?)", [name, unit])
    }

    /// The set of a thread's labels and its name.
    pub(super) fn label_set(&self, labels: &Labels, thread_name: &str) -> Result<i64> {
        let mut labels = labels.clone();
        labels.insert(THREAD.into(), thread_name.into());
        let json = serde_json::Value::from_iter(labels).to_string();
        if let Some(id) = self.find("SELECT id FROM label_sets WHERE labels = ?", [&json])? {
            return Ok(id);
        }
        self.insert("INSERT INTO label_sets VALUES (NULL, ?)", [&json])
    }

    pub(super) fn mappings(&self, mappings: &[Mapping]) -> Result<Vec<i64>> {
        mappings
            .iter()
            .map(|mapping| self.mapping(mapping))
            .collect()
    }

    fn mapping(&self, mapping: &Mapping) -> Result<i64> {
        // A mapping that is no file's segment reaches only as far as one interval's frames did.
        // Without its bounds, it is the same in every interval.
        let unbounded = Mapping::unbounded("");
        let bounds = if mapping.code_hash.is_some() {
            mapping
        } else {
            &unbounded
        };
        let texts = [
            &mapping.path,
            mapping.build_id.as_deref().unwrap_or_default(),
        ];
        let mut numbers = vec![bounds.start, bounds.end, bounds.file_offset];
        numbers.extend(mapping.code_hash);
        let hash = hash_of(&texts, &numbers).to_le_bytes();
        if let Some(id) = self.find("SELECT id FROM mappings WHERE hash = ?", [hash])? {
            return Ok(id);
        }
        let values = params![
            hash,
            mapping.path,
            mapping.build_id,
            mapping.code_hash.map(u64::cast_signed),
            bounds.start.cast_signed(),
            bounds.end.cast_signed(),
            bounds.file_offset.cast_signed(),
        ];
        self.insert(
            "INSERT INTO mappings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            values,
        )
    }

    pub(super) fn frame(
        &mut self,
        frame: &Frame,
        mapping: &Mapping,
        mapping_id: i64,
    ) -> Result<FrameRow> {
        let key = FrameKey {
            mapping: mapping_id,
            address: stored_address(frame, mapping).cast_signed(),
        };
        if let Some(&id) = self.cache.frames.get(&key) {
            return Ok(FrameRow {
                id,
                wants_names: false,
            });
        }
        let select = "SELECT id FROM frames WHERE mapping = ? AND address = ?";
        let row = match self.find(select, [key.mapping, key.address])? {
            Some(id) => FrameRow {
                id,
                wants_names: false,
            },
            None => self.insert_frame(key, frame, mapping)?,
        };
        self.cache.frames.insert(key, row.id);
        Ok(row)
    }

    fn insert_frame(&self, key: FrameKey, frame: &Frame, mapping: &Mapping) -> Result<FrameRow> {
        let wants_names = mapping.code_hash.is_some() && frame.lines.is_empty();
        let lines = if wants_names {
            None
        } else {
            Some(self.lines(&frame.lines)?)
        };
        let language = code::language_name(frame.code);
        let execution = code::execution_number(frame.code);
        let values = params![key.mapping, key.address, lines, language, execution];
        let id = self.insert("INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?)", values)?;
        Ok(FrameRow { id, wants_names })
    }

    /// Gives a stored frame the names of `frame`, unless it has some.
    pub(super) fn set_names(
        &self,
        frame: &Frame,
        mapping: &Mapping,
        mapping_id: i64,
    ) -> Result<()> {
        let lines = if frame.lines.is_empty() {
            // A name like `libfoo.so+0x1a00` keeps where the function starts.
            self.lines(&[Line {
                function: frame.placeholder(mapping),
                ..Line::default()
            }])?
        } else {
            self.lines(&frame.lines)?
        };
        let mut update = self.connection.prepare_cached(
            "UPDATE frames SET lines = ?
             WHERE mapping = ? AND address = ? AND ifnull(lines, x'') = x''",
        )?;
        update.execute(params![lines, mapping_id, frame.address.cast_signed()])?;
        Ok(())
    }

    /// The column `lines` of a frame.
    fn lines(&self, lines: &[Line]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for line in lines {
            put(self.function(line)? as u64, &mut bytes);
            put(line.line.unwrap_or(0).into(), &mut bytes);
        }
        Ok(bytes)
    }

    fn function(&self, line: &Line) -> Result<i64> {
        let file = line.file.as_deref().unwrap_or_default();
        let hash = hash_of(&[&line.function, file], &[]).to_le_bytes();
        if let Some(id) = self.find("SELECT id FROM functions WHERE hash = ?", [hash])? {
            return Ok(id);
        }
        let values = params![hash, line.function, line.file];
        self.insert("INSERT INTO functions VALUES (NULL, ?, ?, ?)", values)
    }

    /// `frame_ids` has the id in the store of each of the profile's frames.
    pub(super) fn stack(&mut self, stack: &Stack, frame_ids: &[i64]) -> Result<i64> {
        let frames: Vec<u64> = stack
            .frames
            .iter()
            .map(|id| frame_ids[id.index()] as u64)
            .collect();
        let hash = hash_of(stack.truncated.as_deref().as_slice(), &frames);
        if let Some(&id) = self.cache.stacks.get(&hash) {
            return Ok(id);
        }
        let key = hash.to_le_bytes();
        let id = match self.find("SELECT id FROM stacks WHERE hash = ?", [key])? {
            Some(id) => id,
            None => {
                let values = params![key, pack(frames), stack.truncated];
                self.insert("INSERT INTO stacks VALUES (NULL, ?, ?, ?)", values)?
            }
        };
        self.cache.stacks.insert(hash, id);
        Ok(id)
    }
}

/// What tells a frame from the others of its mapping.
///
/// For a named frame that is in no file, that cannot be its address: the kernel's addresses change
/// with each boot, and a runtime's only number the frames of one interval. So it is a hash.
fn stored_address(frame: &Frame, mapping: &Mapping) -> u64 {
    if mapping.code_hash.is_some() || frame.lines.is_empty() {
        return frame.address;
    }
    let mut hash = 0;
    for line in &frame.lines {
        let texts = [&line.function, line.file.as_deref().unwrap_or_default()];
        hash = hash_of(&texts, &[hash, line.line.unwrap_or(0).into()]) as u64 >> 1;
    }
    // One function may be both interpreted and compiled, and those are two frames. The hash leaves
    // out what the mapping's path implies, as it did in version 1, so that old rows are found.
    let mut implied = frame.clone();
    implied.infer_code(mapping);
    if frame.code != implied.code {
        let execution = code::execution_number(frame.code).into();
        hash = hash_of(&[frame.code.language.name()], &[hash, execution]) as u64 >> 1;
    }
    hash
}

/// Its results are stored, so it must never change.
fn hash_of(texts: &[&str], numbers: &[u64]) -> u128 {
    let mut bytes = Vec::new();
    put(texts.len() as u64, &mut bytes);
    for text in texts {
        put(text.len() as u64, &mut bytes);
    }
    for &number in numbers {
        put(number, &mut bytes);
    }
    for text in texts {
        bytes.extend(text.as_bytes());
    }
    xxh3_128(&bytes)
}
