//! The batches that wait, in order of age and within a limit of size.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use unspool_profile::Profile;

use super::attempt::{Attempt, FailedTries, Place};
use super::batch::{NewBatch, Settled};
use super::file_name::{FileName, Key, VERSION};
use super::folder::{LockedFolder, append};

const MAX_MEMORY_BYTES: u64 = 16 << 20;
/// On a disk, a file takes a whole number of blocks of this size.
const BLOCK: u64 = 4096;
/// A new batch is also kept as a profile if fewer than this many are before it. So while the
/// backend keeps up, no batch is read back and decoded. For Parca an interval may be two batches.
const MAX_KEPT_PROFILES: usize = 3;

struct Entry {
    place: Place,
    /// What belongs after its bytes, and could not be appended to a file.
    appendix: Vec<u8>,
    /// Its profile, until its first try. See [`MAX_KEPT_PROFILES`].
    profile: Option<Profile>,
    /// Those that are still to be sent.
    samples: u64,
    size: u64,
    failed_tries: FailedTries,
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
            failed_tries: FailedTries::default(),
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory(_))
    }
}

pub(crate) struct Spool {
    path: Option<PathBuf>,
    /// The folder at `path`. It is `None` while a full disk has no room to make it.
    folder: Option<LockedFolder>,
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
            path: folder.map(PathBuf::from),
            folder: None,
            limit,
            entries: BTreeMap::new(),
            last_number: 0,
            bytes: 0,
            memory_bytes: 0,
            newer_version: None,
        };
        let is_disk_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        match spool.open_folder() {
            Ok(()) => Ok(spool),
            Err(error) if is_disk_full(error.kind()) => Ok(spool),
            Err(error) => Err(error),
        }
    }

    /// Locks the folder and queues the batches in it, unless that has been done.
    fn open_folder(&mut self) -> io::Result<()> {
        if self.folder.is_some() {
            return Ok(());
        }
        let Some(path) = &self.path else {
            return Ok(());
        };
        let folder = LockedFolder::open(path)?;
        for file in folder.list()? {
            let FileName { key, samples } = file.name;
            if key.version > VERSION {
                self.newer_version = self.newer_version.max(Some(key.version));
                continue;
            }
            self.last_number = self.last_number.max(key.number);
            let entry = Entry::new(Place::File(file.path), samples, file.length);
            self.insert(key, entry);
        }
        self.folder = Some(folder);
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
        // A disk that was full may have room by now. If not, the batch waits in memory.
        let _ = self.open_folder();
        self.last_number += 1;
        let key = Key::new(profile.start, self.last_number);
        let length = bytes.len() as u64;
        let place = if let Some(folder) = &self.folder
            && let Ok(path) = folder.write_new(&FileName { key, samples }, &bytes)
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

    /// The oldest of the batches with the fewest failed tries. So a batch that is at fault holds up
    /// no other. And if the server is at fault, the failures are spread over all the batches, so
    /// that only a long outage gives any of them enough to be dropped.
    pub(crate) fn next_attempt(&mut self) -> Option<Attempt> {
        let (&key, entry) = self
            .entries
            .iter_mut()
            .min_by_key(|(_, entry)| entry.failed_tries.all)?;
        Some(Attempt {
            key,
            failed_tries: entry.failed_tries,
            place: entry.place.clone(),
            appendix: entry.appendix.clone(),
            profile: entry.profile.take(),
        })
    }

    /// Counts one more failed try than a batch had `before` this one, however many of its requests
    /// have failed together.
    pub(crate) fn count_failed_try(&mut self, key: Key, before: FailedTries) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.failed_tries.all = before.all + 1;
        }
    }

    /// The same for an error of the server's.
    pub(crate) fn count_server_error(&mut self, key: Key, before: FailedTries) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.failed_tries.all = before.all + 1;
            entry.failed_tries.server_errors = before.server_errors + 1;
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
