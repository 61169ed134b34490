//! Adds intervals, and names.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Params, params};
use rustc_hash::FxHashMap;
use unspool_profile::{Frame, FrameId, Line, Mapping, Profile, Stack};
use xxhash_rust::xxh3::xxh3_128;

use crate::numbers::pack;
use crate::schema::{self, to_microseconds};
use crate::{Error, Result};

/// The ids that are remembered, to spare the indexes.
const MAX_KNOWN: usize = 100_000;

/// The one process that may add to a store.
pub struct Writer {
    pub(crate) connection: Connection,
    /// The ids of frames and stacks, by hash.
    pub(crate) known: FxHashMap<u128, i64>,
    /// The intervals that have been deleted since their stacks last were.
    pub(crate) unswept: Option<u64>,
    folder: PathBuf,
    /// That of the file which `connection` has open.
    identity: Option<Identity>,
    lock: File,
}

/// A device and an inode.
type Identity = (u64, u64);

fn identify(file: io::Result<Metadata>) -> Option<Identity> {
    file.ok().map(|file| (file.dev(), file.ino()))
}

fn lock(folder: &Path) -> Result<File> {
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.map_err(|error| {
        if is_taken(&error) {
            io::Error::other("it is not a folder")
        } else {
            error
        }
    })?;
    let lock = File::open(folder)?;
    lock.try_lock().map_err(|error| {
        if let TryLockError::Error(error) = error {
            error.into()
        } else {
            Error::InUse
        }
    })?;
    Ok(lock)
}

fn connect(folder: &Path) -> Result<(Connection, Option<Identity>)> {
    let path = schema::path_in(folder)?;
    // SQLite gives its other files the mode of this one.
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)
    {
        // It is closed before SQLite opens it: closing any descriptor of a file ends all of a
        // process's locks on it.
        Ok(file) => drop(file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Ok((schema::open_to_write(&path)?, identify(path.metadata())))
}

impl Writer {
    /// Opens the store in `folder`, or makes both, for their owner alone.
    pub fn open(folder: &Path) -> Result<Self> {
        let (lock, (connection, identity)) = (lock(folder)?, connect(folder)?);
        Ok(Self {
            connection,
            known: FxHashMap::default(),
            unswept: None,
            folder: folder.into(),
            identity,
            lock,
        })
    }

    /// If the store has been deleted, moved or replaced, opens or makes the one at its path, and
    /// says so.
    pub fn reopen_if_gone(&mut self) -> Result<bool> {
        if self.identity.is_some()
            && self.identity == identify(self.folder.join(schema::FILE).metadata())
        {
            return Ok(false);
        }
        // What is in the log belongs to the file that has gone, and would damage another.
        self.connection.busy_timeout(schema::READER_PATIENCE)?;
        let _ = self
            .connection
            .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        (self.connection, self.identity, self.unswept) =
            (Connection::open_in_memory()?, None, None);
        self.known.clear();
        if identify(self.lock.metadata()) != identify(self.folder.metadata()) {
            self.lock = lock(&self.folder)?;
        }
        (self.connection, self.identity) = connect(&self.folder)?;
        Ok(true)
    }

    /// Adds a profile of CPU samples as one interval, whole or not at all. A frame that has no
    /// names is kept by its address; those that are new, and in a file with a code hash, are
    /// returned for [`Writer::set_names`].
    pub fn add(&mut self, profile: &Profile) -> Result<Vec<FrameId>> {
        self.change(|rows| {
            let mappings = rows.mappings(profile)?;
            let (mut frames, mut unnamed) = (Vec::new(), Vec::new());
            for (index, frame) in (0..).zip(&profile.frames) {
                let is_in_file = profile.mappings[frame.mapping.0 as usize]
                    .code_hash
                    .is_some();
                let (id, is_new) =
                    rows.frame(mappings[frame.mapping.0 as usize], frame, is_in_file)?;
                frames.push(id);
                unnamed.extend(
                    (is_new && is_in_file && frame.lines.is_empty()).then_some(FrameId(index)),
                );
            }
            let stacks = profile
                .stacks
                .iter()
                .map(|stack| rows.stack(stack, &frames))
                .collect::<Result<Vec<_>>>()?;
            let label_sets = (0..profile.threads.len())
                .map(|thread| rows.labels(profile, thread))
                .collect::<Result<Vec<_>>>()?;

            let mut groups = BTreeMap::<_, BTreeMap<i64, u64>>::new();
            for sample in profile
                .samples
                .iter()
                .filter(|sample| profile.value(sample) > 0)
            {
                let thread = sample.thread.0 as usize;
                let group = groups
                    .entry((label_sets[thread], profile.threads[thread].pid))
                    .or_default();
                *group.entry(stacks[sample.stack.0 as usize]).or_default() += profile.value(sample);
            }
            rows.interval(profile, &groups).map(|()| unnamed)
        })
    }

    /// Keeps the names of `profile`'s frames, or that they have none.
    pub fn set_names(&mut self, profile: &Profile) -> Result<()> {
        self.change(|rows| {
            let mappings = rows.mappings(profile)?;
            for frame in &profile.frames {
                let index = frame.mapping.0 as usize;
                let lines = if frame.lines.is_empty() {
                    // This keeps where its function starts.
                    rows.lines(&[Line { function: frame.placeholder(&profile.mappings[index]), ..Line::default() }])?
                } else {
                    rows.lines(&frame.lines)?
                };
                let mapping = mappings[index];
                let update =
                    "UPDATE frames SET lines = ? WHERE mapping = ? AND address = ? AND ifnull(lines, x'') = x''";
                rows.connection.prepare_cached(update)?.execute(params![lines, mapping, frame.address as i64])?;
            }
            Ok(())
        })
    }

    /// A profile with no samples, of the frames whose names have not been looked up.
    pub fn unnamed(&self) -> Result<Profile> {
        crate::read::unnamed(&self.connection)
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Rows<'_>) -> Result<T>) -> Result<T> {
        let transaction = self.connection.transaction()?;
        let outcome = change(&mut Rows {
            connection: &transaction,
            known: &mut self.known,
        });
        let outcome = outcome.and_then(|value| Ok(transaction.commit().map(|()| value)?));
        if outcome.is_err() || self.known.len() > MAX_KNOWN {
            self.known.clear();
        }
        outcome
    }
}

struct Rows<'a> {
    connection: &'a Connection,
    known: &'a mut FxHashMap<u128, i64>,
}

impl Rows<'_> {
    fn find(&self, select: &str, key: impl Params) -> Result<Option<i64>> {
        Ok(self
            .connection
            .prepare_cached(select)?
            .query_row(key, |row| row.get(0))
            .optional()?)
    }

    fn insert(&self, insert: &str, values: impl Params) -> Result<i64> {
        Ok(self.connection.prepare_cached(insert)?.insert(values)?)
    }

    fn mappings(&self, profile: &Profile) -> Result<Vec<i64>> {
        let one = |mapping: &Mapping| {
            let Mapping {
                path,
                build_id,
                code_hash,
                ..
            } = mapping;
            // What is no file's segment reaches only as far as one interval's frames did.
            let place = if code_hash.is_some() {
                [mapping.start, mapping.end, mapping.file_offset]
            } else {
                [0, u64::MAX, 0]
            };
            let key = hash_of(
                &[path, build_id.as_deref().unwrap_or_default()],
                place.into_iter().chain(*code_hash),
            )
            .to_le_bytes();
            let ([start, end, offset], code_hash) =
                (place.map(u64::cast_signed), code_hash.map(u64::cast_signed));
            let insert = || {
                self.insert(
                    "INSERT INTO mappings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                    params![key, path, build_id, code_hash, start, end, offset],
                )
            };
            self.find("SELECT id FROM mappings WHERE hash = ?", [key])?
                .map_or_else(insert, Ok)
        };
        profile.mappings.iter().map(one).collect()
    }

    /// Its id, and whether it is new.
    fn frame(&mut self, mapping: i64, frame: &Frame, is_in_file: bool) -> Result<(i64, bool)> {
        let by_name = |sum: u64, line: &Line| {
            hash_of(
                &[&line.function, line.file.as_deref().unwrap_or_default()],
                [sum, line.line.unwrap_or(0).into()],
            ) as u64
                >> 1
        };
        // The kernel's addresses change with each boot, and a runtime's only number its frames.
        let address = if is_in_file || frame.lines.is_empty() {
            frame.address
        } else {
            frame.lines.iter().fold(0, by_name)
        };
        let key = u128::from(mapping as u64) << 64 | u128::from(address);
        if let Some(&id) = self.known.get(&key) {
            return Ok((id, false));
        }
        let found = self.find(
            "SELECT id FROM frames WHERE mapping = ? AND address = ?",
            [mapping, address as i64],
        )?;
        let id = found.map_or_else(
            || {
                let lines = (!is_in_file || !frame.lines.is_empty())
                    .then(|| self.lines(&frame.lines))
                    .transpose()?;
                self.insert(
                    "INSERT INTO frames VALUES (NULL, ?, ?, ?)",
                    params![mapping, address as i64, lines],
                )
            },
            Ok,
        )?;
        self.known.insert(key, id);
        Ok((id, found.is_none()))
    }

    fn lines(&self, lines: &[Line]) -> Result<Vec<u8>> {
        let one = |Line {
                       function,
                       file,
                       line,
                   }: &Line| {
            let key = hash_of(&[function, file.as_deref().unwrap_or_default()], []).to_le_bytes();
            let insert = || {
                self.insert(
                    "INSERT INTO functions VALUES (NULL, ?, ?, ?)",
                    params![key, function, file],
                )
            };
            let id = self
                .find("SELECT id FROM functions WHERE hash = ?", [key])?
                .map_or_else(insert, Ok)?;
            Ok(pack([id as u64, line.unwrap_or(0).into()]))
        };
        Ok(lines.iter().map(one).collect::<Result<Vec<_>>>()?.concat())
    }

    fn stack(&mut self, stack: &Stack, frames: &[i64]) -> Result<i64> {
        let ids = || {
            stack
                .frames
                .iter()
                .map(|frame| frames[frame.0 as usize] as u64)
        };
        let hash = hash_of(&Vec::from_iter(stack.truncated.as_deref()), ids());
        if let Some(&id) = self.known.get(&hash) {
            return Ok(id);
        }
        let key = hash.to_le_bytes();
        let insert = || {
            self.insert(
                "INSERT INTO stacks VALUES (NULL, ?, ?, ?)",
                params![key, pack(ids()), stack.truncated],
            )
        };
        let id = self
            .find("SELECT id FROM stacks WHERE hash = ?", [key])?
            .map_or_else(insert, Ok)?;
        self.known.insert(hash, id);
        Ok(id)
    }

    fn labels(&self, profile: &Profile, thread: usize) -> Result<i64> {
        let mut labels = profile
            .thread_labels
            .get(thread)
            .cloned()
            .unwrap_or_default();
        labels.insert(
            crate::select::THREAD.into(),
            profile.threads[thread].name.clone(),
        );
        let text = serde_json::Value::from_iter(labels).to_string();
        let insert = || self.insert("INSERT INTO label_sets VALUES (NULL, ?)", [&text]);
        self.find("SELECT id FROM label_sets WHERE labels = ?", [&text])?
            .map_or_else(insert, Ok)
    }

    fn interval(
        &self,
        profile: &Profile,
        groups: &BTreeMap<(i64, u32), BTreeMap<i64, u64>>,
    ) -> Result<()> {
        let totals = groups.iter().flat_map(|(&(labels, pid), stacks)| {
            [labels as u64, pid.into(), stacks.values().sum()]
        });
        let mut counts = Vec::new();
        for stacks in groups.values() {
            let mut last = 0;
            let part =
                pack(stacks.iter().flat_map(|(&id, &count)| {
                    [(id - std::mem::replace(&mut last, id)) as u64, count]
                }));
            counts.extend(pack([part.len() as u64]).into_iter().chain(part));
        }
        let start: SystemTime = profile.start.unwrap_or(UNIX_EPOCH);
        let [start, end] = [start, start + profile.duration].map(to_microseconds);
        let (period, lost) = (profile.period.as_nanos() as i64, profile.lost as i64);
        let id = self.insert(
            "INSERT INTO intervals VALUES (NULL, ?, ?, ?, ?, ?)",
            params![start, end, period, lost, pack(totals)],
        )?;
        self.insert("INSERT INTO counts VALUES (?, ?)", params![id, counts])
            .map(drop)
    }
}

/// It is stored, so it must never change.
fn hash_of(texts: &[&str], numbers: impl IntoIterator<Item = u64>) -> u128 {
    let mut bytes = pack(
        [texts.len() as u64]
            .into_iter()
            .chain(texts.iter().map(|text| text.len() as u64))
            .chain(numbers),
    );
    texts.iter().for_each(|text| bytes.extend(text.as_bytes()));
    xxh3_128(&bytes)
}
