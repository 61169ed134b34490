//! The batches that wait, in order of age and within a limit of size.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unspool_profile::{MeasureId, Profile};

use super::batch::{Batch, Settled, count_samples};
use super::file_name::{FileName, Key, VERSION};
use super::version_2;

/// A file has this suffix while it is being written.
const UNFINISHED: &str = ".unfinished";
const MAX_MEMORY_BYTES: u64 = 16 << 20;
/// A file takes a whole number of these of a disk.
const BLOCK: u64 = 4096;
/// A new batch is also kept as a profile if fewer than this many are before it. So while the
/// backend keeps up, no batch is read back and decoded. For Parca an interval may be two batches.
const MAX_KEPT_PROFILES: usize = 3;

/// A profile with its bytes for the spool. Making it takes time, and needs no lock on the spool.
pub(crate) struct NewBatch {
    profile: Profile,
    bytes: Vec<u8>,
    samples: u64,
}

impl NewBatch {
    /// `None` if the profile has nothing to send.
    pub(crate) fn new(profile: Profile) -> Option<Self> {
        let mut samples = 0u64;
        for index in 0..profile.measures.len() as u32 {
            let count = count_samples(&profile, MeasureId(index), &profile.samples);
            samples = samples.saturating_add(count);
        }
        if samples == 0 {
            return None;
        }
        Some(Self {
            bytes: version_2::encode(&profile),
            profile,
            samples,
        })
    }
}

/// The tries of a batch that have failed in a way that may be its own fault.
#[derive(Clone, Copy, Default)]
pub(crate) struct Strikes {
    pub(crate) all: u32,
    /// Those that the server answered with an error of its own, such as HTTP 500.
    pub(crate) server_errors: u32,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

struct Entry {
    place: Place,
    /// What belongs after its bytes, and could not be appended to a file.
    appendix: Vec<u8>,
    /// Its profile, until its first try. See [`MAX_KEPT_PROFILES`].
    profile: Option<Profile>,
    /// Those that are still to be sent.
    samples: u64,
    size: u64,
    strikes: Strikes,
}

impl Entry {
    fn new(place: Place, samples: u64, length: u64) -> Self {
        let size = match place {
            Place::File(_) => length.next_multiple_of(BLOCK),
            Place::Memory(_) => length,
        };
        Self {
            place,
            appendix: Vec::new(),
            profile: None,
            samples,
            size,
            strikes: Strikes::default(),
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory(_))
    }
}

/// One try to send a batch. It can be read without a lock on the spool.
pub(crate) struct Attempt {
    pub(crate) key: Key,
    /// As they were before this try.
    pub(crate) strikes: Strikes,
    place: Place,
    appendix: Vec<u8>,
    profile: Option<Profile>,
}

impl Attempt {
    /// `None` if the batch is damaged or has gone.
    pub(crate) fn read(self) -> Option<Batch> {
        if let Some(profile) = self.profile {
            return Some(Batch {
                profile,
                settled: Vec::new(),
            });
        }
        let mut bytes = match self.place {
            Place::File(path) => fs::read(path).ok()?,
            Place::Memory(bytes) => bytes.to_vec(),
        };
        bytes.extend(self.appendix);
        Batch::decode(self.key.version, &bytes)
    }
}

pub(crate) struct Spool {
    folder: Option<PathBuf>,
    /// The lock on the folder. It is `None` while a full disk has no room to make the folder.
    lock: Option<File>,
    limit: u64,
    entries: BTreeMap<Key, Entry>,
    last_number: u64,
    /// The sum of the entries' sizes, and the part of that which is in memory.
    bytes: u64,
    memory_bytes: u64,
    /// The latest version among the files that a later release has left. They are not touched.
    newer_version: Option<u32>,
}

impl Spool {
    /// Takes up what an earlier process has left in `folder`.
    pub(crate) fn open(folder: Option<&Path>, limit: u64) -> io::Result<Self> {
        let mut spool = Self {
            folder: folder.map(PathBuf::from),
            lock: None,
            limit,
            entries: BTreeMap::new(),
            last_number: 0,
            bytes: 0,
            memory_bytes: 0,
            newer_version: None,
        };
        if let Err(error) = spool.take_folder()
            && !matches!(
                error.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded
            )
        {
            return Err(error);
        }
        Ok(spool)
    }

    /// Makes the folder, locks it and lists it, unless that has been done.
    fn take_folder(&mut self) -> io::Result<()> {
        if self.lock.is_some() {
            return Ok(());
        }
        let Some(folder) = self.folder.clone() else {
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
        for file in fs::read_dir(folder)? {
            self.take_file(&file?)?;
        }
        Ok(())
    }

    fn take_file(&mut self, file: &fs::DirEntry) -> io::Result<()> {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.ends_with(UNFINISHED) {
            return fs::remove_file(file.path());
        }
        let Some(FileName { key, samples }) = FileName::parse(&name) else {
            return Ok(());
        };
        let metadata = file.metadata()?;
        if key.version > VERSION {
            self.newer_version = self.newer_version.max(Some(key.version));
        } else if metadata.is_file() {
            self.last_number = self.last_number.max(key.number);
            self.insert(
                key,
                Entry::new(Place::File(file.path()), samples, metadata.len()),
            );
        }
        Ok(())
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        self.bytes += entry.size;
        if entry.is_in_memory() {
            self.memory_bytes += entry.size;
        }
        self.entries.insert(key, entry);
    }

    pub(crate) fn add(&mut self, batch: NewBatch) {
        let NewBatch {
            profile,
            bytes,
            samples,
        } = batch;
        let has_folder = self.take_folder().is_ok();
        self.last_number += 1;
        let key = Key::new(profile.start, self.last_number);
        let length = bytes.len() as u64;
        let place = if has_folder
            && let Some(folder) = &self.folder
            && let Ok(path) = write_new(folder, &FileName { key, samples }, &bytes)
        {
            Place::File(path)
        } else {
            Place::Memory(bytes.into())
        };
        let mut entry = Entry::new(place, samples, length);
        if self.entries.len() < MAX_KEPT_PROFILES {
            entry.profile = Some(profile);
        }
        self.insert(key, entry);
    }

    /// Records that a request of a batch is not to be sent again, not even after a restart. The
    /// batch then has so many samples `left`.
    pub(crate) fn settle(&mut self, key: Key, request: Settled, left: u64) {
        if left == 0 {
            self.remove(key);
            return;
        }
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.samples = left;
        entry.appendix.extend(request.into_appendix());
        if let Place::File(path) = &mut entry.place
            && append(path, &entry.appendix).is_ok()
        {
            entry.appendix.clear();
            let renamed = path.with_file_name(FileName { key, samples: left }.to_string());
            if fs::rename(&path, &renamed).is_ok() {
                *path = renamed;
            }
        }
    }

    /// Drops the oldest batches but `spared` until the rest fit, and says how many samples they
    /// had.
    pub(crate) fn trim(&mut self, spared: Option<Key>) -> u64 {
        let mut dropped = 0;
        while let Some(key) = self.next_to_drop(spared) {
            dropped += self.remove(key);
        }
        dropped
    }

    fn next_to_drop(&self, spared: Option<Key>) -> Option<Key> {
        let mut others = self.entries.iter().filter(|&(&key, _)| Some(key) != spared);
        let (&key, _) = if self.bytes > self.limit {
            others.next()?
        } else if self.memory_bytes > MAX_MEMORY_BYTES {
            others.find(|(_, entry)| entry.is_in_memory())?
        } else {
            return None;
        };
        Some(key)
    }

    /// Deletes a batch, and says how many samples it still had.
    pub(crate) fn remove(&mut self, key: Key) -> u64 {
        let Some(entry) = self.entries.remove(&key) else {
            return 0;
        };
        self.bytes -= entry.size;
        match &entry.place {
            Place::File(path) => {
                let _ = fs::remove_file(path);
            }
            Place::Memory(_) => self.memory_bytes -= entry.size,
        }
        entry.samples
    }

    /// The oldest of the batches with the fewest strikes. So a batch that is at fault holds up no
    /// other. And if the server is at fault, the strikes are spread over all the batches, so that
    /// only a long outage gives any of them enough to be dropped.
    pub(crate) fn next_attempt(&mut self) -> Option<Attempt> {
        let (&key, entry) = self
            .entries
            .iter_mut()
            .min_by_key(|(_, entry)| entry.strikes.all)?;
        Some(Attempt {
            key,
            strikes: entry.strikes,
            place: entry.place.clone(),
            appendix: entry.appendix.clone(),
            profile: entry.profile.take(),
        })
    }

    /// Gives a batch one more strike than it had `before` this try, however many of its requests
    /// have failed together.
    pub(crate) fn strike(&mut self, key: Key, before: Strikes) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.strikes.all = before.all + 1;
        }
    }

    /// The same for an error of the server's.
    pub(crate) fn strike_for_server_error(&mut self, key: Key, before: Strikes) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.strikes.all = before.all + 1;
            entry.strikes.server_errors = before.server_errors + 1;
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn samples(&self) -> u64 {
        self.entries.values().map(|entry| entry.samples).sum()
    }

    /// The samples that would be lost if the process ended now.
    pub(crate) fn samples_in_memory(&self) -> u64 {
        let in_memory = self.entries.values().filter(|entry| entry.is_in_memory());
        in_memory.map(|entry| entry.samples).sum()
    }

    /// The version of the batches that this release cannot read, if the folder has any.
    pub(crate) fn newer_version(&self) -> Option<u32> {
        self.newer_version
    }
}

/// The file gets its name only once it is whole.
fn write_new(folder: &Path, name: &FileName, bytes: &[u8]) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new()
        .suffix(UNFINISHED)
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    let path = folder.join(name.to_string());
    file.persist(&path)?;
    Ok(path)
}

/// Adds all of the bytes, or none.
fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).open(path)?;
    let length = file.metadata()?.len();
    let result = file.write_all(bytes);
    if result.is_err() {
        let _ = file.set_len(length);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_read_from_its_file_only_after_its_first_try() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(Some(folder.path()), 1 << 20).unwrap();
        let profile = Profile::read(&b"app;main 7"[..], None).unwrap();
        spool.add(NewBatch::new(profile).unwrap());
        fs::write(folder.path().join("0-1-7.batch2"), "damaged").unwrap();

        let first = spool.next_attempt().unwrap().read();
        assert_eq!(first.unwrap().profile.total(), 7);
        assert!(spool.next_attempt().unwrap().read().is_none());
    }
}
