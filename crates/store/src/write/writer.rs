//! The one process that may change a store.

use std::path::Path;
use std::time::SystemTime;

use rusqlite::Connection;
use unspool_profile::{Frame, FrameId, Mapping, Profile};

use super::folder::{Identity, LockedFolder};
use super::interval;
use super::prune::{self, Pruner, Retention};
use super::shared_rows::{IdCache, SharedRows};
use crate::connect;
use crate::error::Result;
use crate::load::{self, FrameTable};
use crate::schema::Version;

/// The one process that may add to a store.
pub struct Writer {
    connection: Connection,
    /// That of the file which `connection` has open.
    identity: Option<Identity>,
    cache: IdCache,
    pruner: Pruner,
    /// It is last, so that the lock is held until the connection has been closed.
    folder: LockedFolder,
}

impl Writer {
    /// Opens the store in `folder`, or makes both, for their owner alone. A store of an older
    /// version is migrated, after which the releases that wrote that version refuse it.
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = LockedFolder::open(folder)?;
        let connection = connect::to_write(&folder.path)?;
        Ok(Self {
            connection,
            identity: folder.identity_of_store(),
            cache: IdCache::default(),
            pruner: Pruner::default(),
            folder,
        })
    }

    /// If the store has been deleted, moved or replaced, opens or makes the one at its path, and
    /// says so.
    pub fn reopen_if_gone(&mut self) -> Result<bool> {
        if self.identity.is_some() && self.identity == self.folder.identity_of_store() {
            return Ok(false);
        }
        // What is in the log belongs to the file that has gone, and would damage another.
        self.connection.busy_timeout(connect::READER_TIMEOUT)?;
        let _ = self
            .connection
            .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        // The old file must be closed before the new one is opened, since their logs have one name.
        // If opening fails, this empty connection stands in until the next try.
        self.connection = Connection::open_in_memory()?;
        self.identity = None;
        self.cache.clear();
        self.pruner = Pruner::default();

        self.folder.reopen_if_gone()?;
        self.connection = connect::to_write(&self.folder.path)?;
        self.identity = self.folder.identity_of_store();
        Ok(true)
    }

    /// Adds a profile as one interval, with all its measures, whole or not at all.
    ///
    /// A frame that has no names is kept by its address. Those that are new to the store, and in a
    /// file with a code hash, are returned, to be named for [`Writer::set_names`].
    pub fn add(&mut self, profile: &Profile) -> Result<Vec<FrameId>> {
        self.change(|rows| interval::add(rows, profile))
    }

    /// Keeps the names of these frames, or that they have none.
    pub fn set_names(&mut self, mappings: &[Mapping], frames: &[Frame]) -> Result<()> {
        self.change(|rows| {
            let mapping_ids = rows.mappings(mappings)?;
            for frame in frames {
                let index = frame.mapping.index();
                rows.set_names(frame, &mappings[index], mapping_ids[index])?;
            }
            Ok(())
        })
    }

    /// The frames whose names have not been looked up.
    pub fn unnamed(&self) -> Result<FrameTable> {
        let transaction = self.connection.unchecked_transaction()?;
        // Release 0.1 gave a frame in a file an empty list of lines if it found no name, and so did
        // not keep where its function starts. Such a frame is looked up once more.
        let mut select = transaction.prepare(
            "SELECT id FROM frames WHERE lines IS NULL
             OR lines = x'' AND mapping IN (SELECT id FROM mappings WHERE code_hash IS NOT NULL)",
        )?;
        let ids = select.query_map([], |row| row.get(0).map(i64::cast_unsigned))?;
        let ids: Vec<u64> = ids.collect::<rusqlite::Result<_>>()?;
        Ok(load::frames(&transaction, Version::Two, &ids)?.table)
    }

    /// The size of the database, without its log.
    pub fn bytes(&self) -> Result<u64> {
        prune::used_bytes(&self.connection)
    }

    /// Deletes what `retention` does not keep, but never the last interval for its size.
    pub fn prune(&mut self, retention: Retention, now: SystemTime) -> Result<()> {
        self.pruner
            .prune(&mut self.connection, &mut self.cache, retention, now)
    }

    /// Runs `change` in a transaction.
    fn change<T>(&mut self, change: impl FnOnce(&mut SharedRows<'_>) -> Result<T>) -> Result<T> {
        let transaction = self.connection.transaction()?;
        // The cache is put back only after a commit, since it may hold ids of rows that a failure
        // has undone.
        let mut cache = std::mem::take(&mut self.cache);
        let value = change(&mut SharedRows::new(&transaction, &mut cache))?;
        transaction.commit()?;
        cache.clear_if_full();
        self.cache = cache;
        Ok(value)
    }
}
