//! Holds each version of each file once, and open for as long as some process uses its mount.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_linux::perf::Mapped;

use super::closer::Closer;
use super::content::Descriptors;
use super::file::{FileId, MappedFile, TableState};
use super::handle::{ForeignDebugInfo, Hold};
use super::members::Membership;
use super::mounts::{MountUser, Mounts};
use super::open_job::{OpenJob, OpenedFile, Route};
use super::workers::Workers;

/// A sampled file that no process has mapped is kept for this many nanoseconds, in case it is run
/// again.
const IDLE_FILE: u64 = 30_000_000_000;

/// The files that were never sampled and are no longer mapped are closed every so many nanoseconds,
/// or after so many new files. One that is mapped again meanwhile stays, so a loop of short programs
/// need not open it again.
const BETWEEN_SWEEPS: u64 = 1_000_000_000;
const FILES_BETWEEN_SWEEPS: u32 = 128;

pub(super) struct Holder {
    /// This is the one lasting reference to a file, other than those of its mappings and members.
    pub(super) files: BTreeMap<FileId, Rc<MappedFile>>,
    /// By device and inode, the latest version.
    by_inode: FxHashMap<(u64, u64), Weak<MappedFile>>,
    next_id: u32,
    pub(super) mounts: Mounts,
    descriptors: Arc<Descriptors>,
    closer: Closer,
    /// Closing a file can wait for its file system too.
    workers: Rc<Workers>,
    swept_at: u64,
    new_files: u32,
}

impl Holder {
    pub(super) fn new(workers: Rc<Workers>, closer: Closer) -> Self {
        Self {
            files: BTreeMap::new(),
            by_inode: FxHashMap::default(),
            next_id: 0,
            mounts: Mounts::new(),
            descriptors: Descriptors::new().into(),
            closer,
            workers,
            swept_at: 0,
            new_files: 0,
        }
    }

    /// Adds the file that `make` makes of its id.
    pub(super) fn add(&mut self, make: impl FnOnce(FileId) -> MappedFile) -> Rc<MappedFile> {
        let file = Rc::new(make(FileId(self.next_id)));
        self.next_id = self.next_id.wrapping_add(1);
        self.new_files += 1;
        self.files.insert(file.id, file.clone());
        file
    }

    /// The latest version that we know of the inode in `mapped`.
    pub(super) fn latest(&self, mapped: &Mapped) -> Option<Rc<MappedFile>> {
        self.by_inode.get(&(mapped.device, mapped.inode))?.upgrade()
    }

    /// The file of a new mapping, if that can be told without the file system. So it is for most
    /// mappings, which are of a library that another process has too.
    pub(super) fn find(&self, mapped: &Mapped) -> Option<Rc<MappedFile>> {
        let whole = self.latest(mapped)?;
        let membership = whole.members.borrow().of(mapped);
        let file = match membership {
            Membership::Whole => whole,
            Membership::Member(member) => member,
            Membership::Unknown => return None,
        };
        let is_held = !self.mounts.lacks_user(file.hold());
        if !is_held || !file.handle.lock().content.is_surely_current() {
            return None;
        }
        file.was_mapped_again.set(true);
        Some(file)
    }

    /// The job that finds out what [`Holder::find`] could not.
    pub(super) fn job_for(&self, tid: u32, mapped: &Mapped, time: u64) -> OpenJob {
        let known = self.latest(mapped);
        OpenJob {
            tid,
            time,
            mapped: mapped.clone(),
            is_whole: known
                .as_ref()
                .is_some_and(|file| matches!(file.members.borrow().of(mapped), Membership::Whole)),
            known: known.map(|file| file.handle.content()),
            descriptors: self.descriptors.clone(),
        }
    }

    /// Takes what such a job has opened, and gives the file of its mapping.
    pub(super) fn install(
        &mut self,
        tid: u32,
        mapped: &Mapped,
        opened: OpenedFile,
    ) -> Rc<MappedFile> {
        let user = MountUser {
            tid,
            addresses: mapped.addresses.clone(),
        };
        let whole = self.install_whole(mapped, &opened, &user);
        let file = match opened.member.clone() {
            Some(offsets) => {
                let member = self.install_member(&whole, offsets, &opened, &user);
                whole
                    .members
                    .borrow_mut()
                    .note_member(mapped, member.start, &member);
                member
            }
            None => {
                whole.members.borrow_mut().note_whole(mapped);
                whole
            }
        };
        self.workers.discard(mapped.device, opened);
        file
    }

    fn install_whole(
        &mut self,
        mapped: &Mapped,
        opened: &OpenedFile,
        user: &MountUser,
    ) -> Rc<MappedFile> {
        let version = opened.content.version();
        if let Some(known) = self.latest(mapped)
            && version.is_some()
            && version == known.handle.lock().content.version()
        {
            self.hold_again(&known, opened, user);
            return known;
        }
        let content = opened.content.clone();
        let file = self.add(|id| MappedFile::new(id, mapped.path.clone(), mapped.device, content));
        file.handle.lock().is_foreign = opened.is_foreign;
        if let Route::Mount(mount) = opened.route {
            self.mounts
                .add(&file.handle, self.mounts.hold_through(mount), user);
        }
        if let Some(runtime) = &opened.runtime {
            file.runtime.get_or_init(|| runtime.clone());
        }
        self.by_inode
            .insert((mapped.device, mapped.inode), Rc::downgrade(&file));
        file
    }

    fn install_member(
        &mut self,
        archive: &Rc<MappedFile>,
        offsets: Range<u64>,
        opened: &OpenedFile,
        user: &MountUser,
    ) -> Rc<MappedFile> {
        let known = archive.members.borrow().starting_at(offsets.start);
        if let Some(member) = known {
            self.hold_again(&member, opened, user);
            return member;
        }
        let member = self.add(|id| {
            let content = archive.handle.content().member(offsets.clone());
            let mut member = MappedFile::new(id, archive.path.clone(), archive.device, content);
            member.start = offsets.start;
            member.archive = Some(archive.clone());
            member
        });
        member.handle.lock().is_foreign = opened.is_foreign;
        let hold = archive.hold();
        self.mounts.add(&member.handle, hold, user);
        if hold == Hold::Closing {
            self.closer.close(&member.handle);
        }
        member
    }

    /// If `file` is closed or about to be, holds it through the new mapping of it, which may be on
    /// another mount than before.
    fn hold_again(&mut self, file: &MappedFile, opened: &OpenedFile, user: &MountUser) {
        let before = file.hold();
        if !self.mounts.lacks_user(before) {
            return;
        }
        let hold = match (opened.route, before) {
            (Route::Mount(mount), _) => self.mounts.hold_through(mount),
            (Route::NoMount, _) => Hold::Harmless,
            (Route::Known, Hold::On(_)) => before,
            (Route::Known, _) => return,
        };
        self.mounts.add(&file.handle, hold, user);
        if hold == before {
            return;
        }

        let mut state = file.handle.lock();
        let content = state.content.through(&opened.content);
        let old_content = std::mem::replace(&mut state.content, content);
        let old_debug_info = state.foreign.take();
        state.is_foreign = opened.is_foreign;
        drop(state);
        self.workers
            .discard(file.device, (old_content, old_debug_info));
        if opened.foreign_root.is_some() && file.used_at.get().is_some() {
            self.keep_foreign(
                file,
                ForeignDebugInfo {
                    debug: None,
                    root: opened.foreign_root.clone(),
                },
            );
        }
    }

    /// Keeps the debug information of a file in a container open with it, where that is allowed.
    pub(super) fn keep_foreign(&self, file: &MappedFile, foreign: ForeignDebugInfo) {
        let mut state = file.handle.lock();
        let may_hold = match state.hold {
            Hold::On(_) => true,
            // This file is never closed early, so nothing on another mount may be held with it.
            Hold::Harmless => foreign
                .root
                .as_ref()
                .is_none_or(|root| self.mounts.is_permanent(root)),
            Hold::Closing | Hold::Closed => false,
        };
        if may_hold
            && state.foreign.is_none()
            && let Some(permit) = self.descriptors.allow_foreign()
        {
            state.foreign = Some((foreign.into(), permit));
        } else {
            self.workers.discard(file.device, foreign);
        }
    }

    /// Has the files closed whose mounts have been unused for more than `patience` nanoseconds.
    pub(super) fn close_unused_mounts(&mut self, now: u64, patience: u64) {
        for handle in self.mounts.take_unused_files(now, patience) {
            self.closer.close(&handle);
        }
    }

    /// If it is time to, lets go of the files that were never sampled and are no longer mapped.
    pub(super) fn sweep(&mut self, now: u64) {
        if now < self.swept_at + BETWEEN_SWEEPS && self.new_files < FILES_BETWEEN_SWEEPS {
            return;
        }
        self.swept_at = now;
        self.new_files = 0;
        let is_unwanted = |_: &FileId, file: &mut Rc<MappedFile>| {
            !file.was_mapped_again.take() && file.used_at.get().is_none() && !file.is_mapped()
        };
        for (_, file) in self.files.extract_if(.., is_unwanted) {
            release(file, &self.workers);
        }
        self.by_inode.retain(|_, file| file.strong_count() > 0);
    }

    /// Lets go of the sampled files that nothing has mapped or used for a while, or that cannot be
    /// mapped again. `on_retiring` sees each.
    pub(super) fn retire(&mut self, now: u64, mut on_retiring: impl FnMut(&MappedFile)) {
        for (_, file) in self
            .files
            .extract_if(.., |_, file| is_due_to_retire(file, now))
        {
            on_retiring(&file);
            release(file, &self.workers);
        }
    }
}

fn is_due_to_retire(file: &Rc<MappedFile>, now: u64) -> bool {
    let Some(used_at) = file.used_at.get() else {
        return false;
    };
    if file.is_mapped() || matches!(*file.table.borrow(), TableState::Building) {
        file.unmapped_since.set(None);
        return false;
    }
    let unmapped_since = file.unmapped_since.get().unwrap_or(now);
    file.unmapped_since.set(Some(unmapped_since));
    now >= unmapped_since.max(used_at) + IDLE_FILE || file.handle.lock().content.is_surely_gone()
}

/// Drops a file, but leaves closing it to a worker.
fn release(file: Rc<MappedFile>, workers: &Workers) {
    let handle = file.handle.clone();
    let device = file.device;
    drop(file);
    workers.discard(device, handle);
}
