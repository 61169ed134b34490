//! The batches that wait to be sent. Each is a file, `TIME-NUMBER-SAMPLES.batch1`, so that they
//! outlast the process; or it is in memory, if there is no folder or no room in it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const EXTENSION: &str = ".batch1";
const UNFINISHED: &str = ".unfinished";
const MAX_MEMORY_BYTES: u64 = 16 << 20;
/// No file takes less of a disk.
const BLOCK: u64 = 4096;

/// When its profile began, in microseconds, and a number that tells it from others of then.
pub(crate) type Key = (u64, u64);

#[derive(Clone)]
pub(crate) struct Entry {
    /// Those that are still to be sent.
    samples: u64,
    /// The refusals that it has had which may be its own fault, and how many of those were errors
    /// of the server's.
    pub(crate) strikes: u32,
    pub(crate) errors: u32,
    /// What belongs after its bytes, and is not in its file.
    amendments: Vec<u8>,
    size: u64,
    place: Place,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

impl Entry {
    fn new(samples: u64, size: u64, place: Place) -> Self {
        Self {
            samples,
            strikes: 0,
            errors: 0,
            amendments: Vec::new(),
            size,
            place,
        }
    }

    pub(crate) fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = match &self.place {
            Place::File(path) => fs::read(path)?,
            Place::Memory(bytes) => bytes.to_vec(),
        };
        bytes.extend(&self.amendments);
        Ok(bytes)
    }
}

fn file_name((time, number): Key, samples: u64) -> String {
    format!("{time}-{number}-{samples}{EXTENSION}")
}

/// Adds all of the bytes, or none.
fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).open(path)?;
    let length = file.metadata()?.len();
    file.write_all(bytes)
        .inspect_err(|_| _ = file.set_len(length))
}

pub(crate) struct Spool {
    folder: Option<PathBuf>,
    /// That of the folder. `None` while a full disk has no room for it.
    lock: Option<File>,
    limit: u64,
    entries: BTreeMap<Key, Entry>,
    numbers: u64,
    /// On disk, and in memory.
    sizes: [u64; 2],
}

impl Spool {
    /// Takes up what an earlier process has left in `folder`.
    pub(crate) fn open(folder: Option<&Path>, limit: u64) -> io::Result<Self> {
        let folder = folder.map(PathBuf::from);
        let mut spool = Self {
            folder,
            lock: None,
            limit,
            entries: BTreeMap::new(),
            numbers: 0,
            sizes: [0; 2],
        };
        match spool.take_folder() {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) =>
            {
                Ok(spool)
            }
            result => result.map(|()| spool),
        }
    }

    /// Makes the folder, locks it and lists it, unless that has been done.
    fn take_folder(&mut self) -> io::Result<()> {
        let (Some(folder), None) = (self.folder.clone(), &self.lock) else {
            return Ok(());
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let lock = File::open(&folder)?;
        lock.try_lock()
            .map_err(|_| io::Error::other("another agent is using it"))?;
        self.lock = Some(lock);
        for found in fs::read_dir(folder)? {
            let found = found?;
            let (name, state) = (
                found.file_name().to_string_lossy().into_owned(),
                found.metadata()?,
            );
            let numbers = name.strip_suffix(EXTENSION).and_then(|stem| {
                stem.split('-')
                    .map(|word| word.parse().ok())
                    .collect::<Option<Vec<u64>>>()
            });
            if let (Some(&[time, number, samples]), true) = (numbers.as_deref(), state.is_file()) {
                self.numbers = self.numbers.max(number);
                let size = state.len().next_multiple_of(BLOCK);
                self.insert(
                    (time, number),
                    Entry::new(samples, size, Place::File(found.path())),
                );
            } else if name.ends_with(UNFINISHED) {
                fs::remove_file(found.path())?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        self.sizes[usize::from(matches!(entry.place, Place::Memory(_)))] += entry.size;
        self.entries.insert(key, entry);
    }

    pub(crate) fn add(&mut self, time: u64, samples: u64, bytes: Vec<u8>) {
        let has_folder = self.take_folder().is_ok();
        self.numbers += 1;
        let key = (time, self.numbers);
        let write = |folder: &PathBuf| {
            let path = folder.join(file_name(key, samples));
            let mut file = tempfile::Builder::new()
                .suffix(UNFINISHED)
                .tempfile_in(folder)
                .ok()?;
            file.write_all(&bytes).ok()?;
            file.persist(&path).ok().map(|_| Place::File(path))
        };
        let (place, size) = match self.folder.as_ref().filter(|_| has_folder).and_then(write) {
            Some(place) => (place, (bytes.len() as u64).next_multiple_of(BLOCK)),
            None => (Place::Memory(bytes[..].into()), bytes.len() as u64),
        };
        self.insert(key, Entry::new(samples, size, place));
    }

    /// Appends to a batch that has been sent in part, and has so many samples `left`.
    pub(crate) fn amend(&mut self, key: Key, bytes: &[u8], left: u64) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.samples = left;
        entry.amendments.extend(bytes);
        if let Place::File(path) = &mut entry.place
            && append(path, &entry.amendments).is_ok()
        {
            entry.amendments.clear();
            let renamed = path.with_file_name(file_name(key, left));
            if fs::rename(&path, &renamed).is_ok() {
                *path = renamed;
            }
        }
    }

    /// Drops the oldest batches but `spared` until the rest fit, and says how many samples they
    /// had.
    pub(crate) fn trim(&mut self, spared: Option<Key>) -> u64 {
        let mut dropped = 0;
        loop {
            let is_over = self.sizes[0] + self.sizes[1] > self.limit;
            let is_due = |entry: &Entry| {
                is_over
                    || self.sizes[1] > MAX_MEMORY_BYTES && matches!(entry.place, Place::Memory(_))
            };
            let may_drop = is_over || self.sizes[1] > MAX_MEMORY_BYTES;
            let oldest = self
                .entries
                .iter()
                .take_while(|_| may_drop)
                .find(|&(&key, entry)| Some(key) != spared && is_due(entry));
            let Some((&key, _)) = oldest else {
                return dropped;
            };
            dropped += self.remove(key);
        }
    }

    /// Gives its samples.
    pub(crate) fn remove(&mut self, key: Key) -> u64 {
        let Some(entry) = self.entries.remove(&key) else {
            return 0;
        };
        self.sizes[usize::from(matches!(entry.place, Place::Memory(_)))] -= entry.size;
        if let Place::File(path) = &entry.place {
            let _ = fs::remove_file(path);
        }
        entry.samples
    }

    /// The oldest, but one that has a strike waits behind those that have fewer. So if it is the
    /// batch that is at fault it holds up no other, and if it is the server, an outage must be long
    /// to cost any.
    pub(crate) fn next(&self) -> Option<(Key, Entry)> {
        self.entries
            .iter()
            .min_by_key(|(_, entry)| entry.strikes)
            .map(|(&key, entry)| (key, entry.clone()))
    }

    /// Gives a batch one more strike than it had `before` this try, however many of its requests
    /// have failed together.
    pub(crate) fn strike(&mut self, key: Key, before: &Entry) {
        self.entries
            .entry(key)
            .and_modify(|entry| entry.strikes = before.strikes + 1);
    }

    pub(crate) fn strike_for_error(&mut self, key: Key, before: &Entry) {
        self.strike(key, before);
        self.entries
            .entry(key)
            .and_modify(|entry| entry.errors = before.errors + 1);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    /// The samples on disk, and in memory.
    pub(crate) fn samples(&self) -> [u64; 2] {
        [false, true].map(|in_memory| {
            self.entries
                .values()
                .filter(|entry| matches!(entry.place, Place::Memory(_)) == in_memory)
                .map(|entry| entry.samples)
                .sum()
        })
    }
}
