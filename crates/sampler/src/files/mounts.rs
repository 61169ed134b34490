//! Finds the mounts that only we still use, so that our descriptors do not keep them from being
//! unmounted.
//!
//! While a process has a file of a mount mapped, the mount is busy anyway, and any of its files can
//! be held for free. So each mount has one such mapping as its witness. perf reports no unmapping,
//! so `/proc` is asked about that.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::handle::{Handle, Place};
use unspool_linux::procfs;

/// How often the witnesses are checked, in nanoseconds. A mount is idle if two checks in a row find
/// none, so a loop of short programs keeps its files open.
const BETWEEN_CHECKS: u64 = 400_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct MountId(u64);

impl MountId {
    pub(super) fn of(file: &File) -> Option<Self> {
        Self::at(&unspool_elf::path_of(file))
    }

    fn at(path: &Path) -> Option<Self> {
        let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID).ok()?;
        Some(Self(found.stx_mnt_id))
    }
}

/// A mapping that a thread had when last seen.
pub(super) struct Witness {
    pub(super) tid: u32,
    pub(super) addresses: Range<u64>,
}

impl Witness {
    fn is_there(&self) -> bool {
        let Range { start, end } = self.addresses;
        procfs::folder(self.tid)
            .join(format!("map_files/{start:x}-{end:x}"))
            .symlink_metadata()
            .is_ok()
    }
}

#[derive(Default)]
struct Mount {
    witness: Option<Witness>,
    /// It had no witness at the last check, and none has come since.
    idle_since: Option<u64>,
    /// Some may since have been opened through another mount.
    files: Vec<Weak<Handle>>,
}

pub(super) struct Mounts {
    /// Those that cannot be unmounted while we run, whatever we hold.
    permanent: Vec<MountId>,
    watched: FxHashMap<MountId, Mount>,
    checked_at: u64,
}

impl Mounts {
    pub(super) fn new() -> Self {
        let permanent = ["/", "/proc/1/root", "/proc/self/exe"]
            .iter()
            .filter_map(|path| MountId::at(Path::new(path)));
        Self {
            permanent: permanent.collect(),
            watched: FxHashMap::default(),
            checked_at: 0,
        }
    }

    pub(super) fn place_of(&self, file: &File) -> Place {
        match MountId::of(file) {
            Some(id) if !self.permanent.contains(&id) => Place::On(id),
            _ => Place::Permanent,
        }
    }

    /// Notes that `handle` is held at `place`, where `witness` has it mapped.
    pub(super) fn add(&mut self, handle: &Arc<Handle>, place: Place, witness: Witness) {
        let before = std::mem::replace(&mut handle.lock().place, place);
        let Place::On(id) = place else { return };
        let mount = self.watched.entry(id).or_default();
        mount.witness.get_or_insert(witness);
        mount.idle_since = None;
        if before != place {
            mount.files.push(Arc::downgrade(handle));
        }
    }

    /// Whether a file at `place` is closed or soon will be, unless a process is found to have it
    /// mapped.
    pub(super) fn lacks_witness(&self, place: Place) -> bool {
        match place {
            Place::Permanent => false,
            Place::On(id) => self
                .watched
                .get(&id)
                .is_none_or(|mount| mount.witness.is_none()),
            Place::Closing | Place::Closed => true,
        }
    }

    pub(super) fn longest_sleep(&self) -> Duration {
        if self.watched.is_empty() {
            Duration::MAX
        } else {
            Duration::from_nanos(BETWEEN_CHECKS)
        }
    }

    /// If it is time to, drops the witnesses that have gone. True if a mount is then without one.
    pub(super) fn check_witnesses(&mut self, now: u64) -> bool {
        if now < self.checked_at + BETWEEN_CHECKS {
            return false;
        }
        self.checked_at = now;
        self.watched.retain(|_, mount| {
            mount.files.retain(|file| file.strong_count() > 0);
            !mount.files.is_empty()
        });
        for mount in self.watched.values_mut() {
            mount.witness.take_if(|witness| !witness.is_there());
        }
        self.watched.values().any(|mount| mount.witness.is_none())
    }

    /// Stops watching the mounts that have been without a witness for more than `patience`
    /// nanoseconds, and gives their files.
    pub(super) fn take_idle_files(&mut self, now: u64, patience: u64) -> Vec<Arc<Handle>> {
        let mut idle = Vec::new();
        self.watched.retain(|&id, mount| {
            if mount.witness.is_some() || now <= *mount.idle_since.get_or_insert(now) + patience {
                return true;
            }
            let files = mount.files.iter().filter_map(Weak::upgrade);
            idle.extend(files.filter(|file| file.lock().place == Place::On(id)));
            false
        });
        idle
    }
}
