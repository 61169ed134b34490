//! Finds the mounts that only we still use, so that our descriptors do not keep them from being
//! unmounted.
//!
//! While a process has a file of a mount mapped, the mount is busy anyway, and any of its files can
//! be held for free. So for each mount, one such mapping is remembered as its user. perf reports no
//! unmapping, so `/proc` is asked whether that mapping is still there.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_linux::file_status::FileStatus;
use unspool_linux::procfs;

use super::handle::{Handle, Hold, MountId};

/// How often the users are checked, in nanoseconds. A mount is unused if two checks in a row find
/// none, so a loop of short programs keeps its files open.
const BETWEEN_CHECKS: u64 = 400_000_000;

/// A mapping that a thread had when last seen.
#[derive(Clone)]
pub(super) struct MountUser {
    pub(super) tid: u32,
    pub(super) addresses: Range<u64>,
}

impl MountUser {
    fn is_there(&self) -> bool {
        let Range { start, end } = self.addresses;
        let link = procfs::folder(self.tid).join(format!("map_files/{start:x}-{end:x}"));
        link.symlink_metadata().is_ok()
    }
}

#[derive(Default)]
struct Mount {
    user: Option<MountUser>,
    /// When a check first found it without a user.
    unused_since: Option<u64>,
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
        let mut permanent = Vec::new();
        for path in ["/", "/proc/1/root", "/proc/self/exe"] {
            if let Ok(status) = FileStatus::at(Path::new(path)) {
                permanent.push(MountId(status.mount));
            }
        }
        Self {
            permanent,
            watched: FxHashMap::default(),
            checked_at: 0,
        }
    }

    /// What a descriptor that was opened through `mount` holds.
    pub(super) fn hold_through(&self, mount: MountId) -> Hold {
        if self.permanent.contains(&mount) {
            Hold::Harmless
        } else {
            Hold::On(mount)
        }
    }

    pub(super) fn is_permanent(&self, file: &File) -> bool {
        MountId::of(file).is_none_or(|mount| self.permanent.contains(&mount))
    }

    /// Notes that `handle` has this `hold` from now on, and that `user` has it mapped.
    pub(super) fn add(&mut self, handle: &Arc<Handle>, hold: Hold, user: &MountUser) {
        let before = std::mem::replace(&mut handle.lock().hold, hold);
        let Hold::On(id) = hold else { return };
        let mount = self.watched.entry(id).or_default();
        mount.user.get_or_insert_with(|| user.clone());
        mount.unused_since = None;
        if before != hold {
            mount.files.push(Arc::downgrade(handle));
        }
    }

    /// Whether a file with this `hold` is closed or soon will be, unless a process is found to have
    /// it mapped.
    pub(super) fn lacks_user(&self, hold: Hold) -> bool {
        match hold {
            Hold::Harmless => false,
            Hold::On(id) => self
                .watched
                .get(&id)
                .is_none_or(|mount| mount.user.is_none()),
            Hold::Closing | Hold::Closed => true,
        }
    }

    /// How long [`Mounts::check_users`] can wait to be called.
    pub(super) fn longest_sleep(&self) -> Duration {
        if self.watched.is_empty() {
            Duration::MAX
        } else {
            Duration::from_nanos(BETWEEN_CHECKS)
        }
    }

    /// If it is time to, forgets the users that have gone. True if a mount is then without one.
    pub(super) fn check_users(&mut self, now: u64) -> bool {
        if now < self.checked_at + BETWEEN_CHECKS {
            return false;
        }
        self.checked_at = now;
        for mount in self.watched.values_mut() {
            mount.files.retain(|file| file.strong_count() > 0);
            mount.user.take_if(|user| !user.is_there());
        }
        self.watched.retain(|_, mount| !mount.files.is_empty());
        self.watched.values().any(|mount| mount.user.is_none())
    }

    /// Stops watching the mounts that have been without a user for more than `patience`
    /// nanoseconds, and gives their files.
    pub(super) fn take_unused_files(&mut self, now: u64, patience: u64) -> Vec<Arc<Handle>> {
        let is_unused = |_: &MountId, mount: &mut Mount| {
            mount.user.is_none() && now > *mount.unused_since.get_or_insert(now) + patience
        };
        let mut unused = Vec::new();
        for (id, mount) in self.watched.extract_if(is_unused) {
            for file in mount.files.iter().filter_map(Weak::upgrade) {
                if file.lock().hold == Hold::On(id) {
                    unused.push(file);
                }
            }
        }
        unused
    }
}
