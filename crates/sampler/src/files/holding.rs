//! Finds the file of each new mapping, and holds it open for as long as some process uses its
//! mount.

use std::ops::Range;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use unspool_elf::Elf;

use super::builder::open_foreign_root;
use super::content::Content;
use super::handle::{ForeignDebugInfo, Place};
use super::mounts::Witness;
use super::{Files, MappedFile, TableState, is_anonymous, open};
use crate::process::{Processes, current_mappings};
use crate::runtime;
use unspool_linux::perf::Mapped;
use unspool_linux::procfs;
use unspool_linux::vdso;

/// A sample that waits for a table has frames that are not known yet, so closing waits up to this
/// many nanoseconds.
const PATIENCE_FOR_TABLES: u64 = 3_000_000_000;

impl Files {
    /// The file behind a mapping that thread `tid` had at `time`; `None` if the mapping is
    /// anonymous.
    pub(crate) fn of(&mut self, tid: u32, mapped: &Mapped, time: u64) -> Option<Rc<MappedFile>> {
        if mapped.path == Path::new(vdso::NAME) {
            // A 32-bit process has another.
            return self
                .vdso
                .clone()
                .filter(|_| mapped.addresses.start > u32::MAX.into());
        }
        if is_anonymous(mapped) {
            return None;
        }
        let known = self
            .known
            .get(&(mapped.device, mapped.inode))
            .and_then(Weak::upgrade);
        let file = match known {
            Some(file) if self.renew(&file, tid, mapped, time) => file,
            _ => self.open(tid, mapped, time)?,
        };
        let member = file
            .members
            .borrow_mut()
            .locate(mapped, || file.open().ok());
        match member {
            Some(offsets) => Some(self.member(file, offsets, tid, mapped, time)),
            None => Some(file),
        }
    }

    /// `None` if the file is only memory that a JIT compiler writes to.
    fn open(&mut self, tid: u32, mapped: &Mapped, time: u64) -> Option<Rc<MappedFile>> {
        let is_foreign = procfs::foreign_root(tid).is_some();
        let (place, content) = match open::mapped_file(tid, mapped, time) {
            Ok(opened) if open::is_shared_code(mapped, &opened) => return None,
            Ok(opened) if open::is_memfd(mapped) => (
                Place::Permanent,
                self.descriptors.keep(opened, &mapped.path),
            ),
            Ok(opened) => (
                self.mounts.place_of(&opened),
                self.descriptors.keep(opened, &mapped.path),
            ),
            Err(error) => (Place::Permanent, Err(error)),
        };
        let content = content.unwrap_or_else(|error| Content::Lost(error.to_string()));
        let file = Rc::new(MappedFile::new(mapped.path.clone(), content));
        file.handle.lock().is_foreign = is_foreign;
        self.mounts.add(
            &file.handle,
            place,
            Witness {
                tid,
                addresses: mapped.addresses.clone(),
            },
        );

        let elf = runtime::is_likely(&mapped.path)
            .then(|| Elf::parse(file.open().ok()?).ok())
            .flatten();
        if let Some(runtime) = elf.as_ref().and_then(runtime::recognise) {
            file.runtime.get_or_init(|| runtime);
        }
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, file| file.strong_count() > 0);
            self.known.reserve(self.known.len());
        }
        self.known
            .insert((mapped.device, mapped.inode), Rc::downgrade(&file));
        Some(file)
    }

    fn member(
        &mut self,
        archive: Rc<MappedFile>,
        offsets: Range<u64>,
        tid: u32,
        mapped: &Mapped,
        time: u64,
    ) -> Rc<MappedFile> {
        let known = archive.members.borrow().get(offsets.start);
        if let Some(member) = known
            && self.renew(&member, tid, mapped, time)
        {
            return member;
        }
        let outer = archive.handle.lock();
        let member = Rc::new(MappedFile {
            start: offsets.start,
            _archive: Some(archive.clone()),
            ..MappedFile::new(mapped.path.clone(), outer.content.member(offsets))
        });
        member.handle.lock().is_foreign = outer.is_foreign;
        self.mounts.add(
            &member.handle,
            outer.place,
            Witness {
                tid,
                addresses: mapped.addresses.clone(),
            },
        );
        if outer.place == Place::Closing {
            self.closer.close(&member.handle);
        }
        archive.members.borrow_mut().insert(&member);
        member
    }

    /// Whether `mapped` has the bytes of `file`. If so, and `file` is closed or about to be, it is
    /// held again through that mapping, which may be on another mount than before.
    fn renew(&mut self, file: &MappedFile, tid: u32, mapped: &Mapped, time: u64) -> bool {
        let (place, witness) = (
            file.place(),
            Witness {
                tid,
                addresses: mapped.addresses.clone(),
            },
        );
        if !self.mounts.lacks_witness(place) {
            return file.handle.lock().content.is_current();
        }
        let Ok(opened) = open::mapped_file(tid, mapped, time) else {
            // The descriptor that we have may be the last way to a deleted file.
            if matches!(place, Place::On(_)) {
                self.mounts.add(&file.handle, place, witness);
            }
            return file.handle.lock().content.is_current();
        };
        if !file.handle.lock().content.matches(opened.metadata()) {
            return false;
        }
        let new_place = self.mounts.place_of(&opened);
        self.mounts.add(&file.handle, new_place, witness);
        if new_place == place {
            return true;
        }

        let root = open_foreign_root(tid);
        let mut state = file.handle.lock();
        // Without a descriptor it is read by its path, and what cannot be read is reported when it
        // is named.
        let _ = self.descriptors.attach(&mut state.content, opened);
        state.is_foreign = root.is_some();
        state.foreign = None;
        drop(state);
        if root.is_some() && file.id.get().is_some() {
            self.keep_foreign(file, ForeignDebugInfo { debug: None, root });
        }
        true
    }

    pub(super) fn keep_foreign(&self, file: &MappedFile, foreign: ForeignDebugInfo) {
        let mut state = file.handle.lock();
        let may_hold = match state.place {
            Place::On(_) => true,
            // This file is never closed early, so nothing on another mount may be held with it.
            Place::Permanent => foreign
                .root
                .as_ref()
                .is_none_or(|root| self.mounts.place_of(root) == Place::Permanent),
            Place::Closing | Place::Closed => false,
        };
        if may_hold && state.foreign.is_none() {
            state.foreign = self
                .descriptors
                .allow_foreign()
                .map(|leave| (Arc::new(foreign), leave));
        }
    }

    /// How long [`Files::review_mounts`] can wait to be called.
    pub(crate) fn longest_sleep(&self) -> Duration {
        self.mounts.longest_sleep()
    }

    /// Has the files closed whose mounts no process uses any more.
    pub(crate) fn review_mounts(&mut self, now: u64, processes: &Processes) {
        if !self.mounts.check_witnesses(now) {
            return;
        }
        for (pid, space) in processes.address_spaces() {
            let mut places = space
                .mappings()
                .filter_map(|mapping| Some(mapping.file()?.place()));
            if places.any(|place| matches!(place, Place::On(_)) && self.mounts.lacks_witness(place))
            {
                self.find_witnesses(pid, now);
            }
        }
        let is_building = self
            .sampled
            .values()
            .any(|file| matches!(*file.table.borrow(), TableState::Building));
        for handle in self
            .mounts
            .take_idle_files(now, if is_building { PATIENCE_FOR_TABLES } else { 0 })
        {
            self.closer.close(&handle);
        }
    }

    /// Renews the files that `pid` has mapped now.
    fn find_witnesses(&mut self, pid: u32, now: u64) {
        let Some((tid, mappings)) = current_mappings(pid) else {
            return;
        };
        for (mapped, is_executable) in mappings {
            // Code that was moved to huge pages has left only the other segments of its file
            // mapped.
            if (is_executable || mapped.offset == 0)
                && self.known.contains_key(&(mapped.device, mapped.inode))
            {
                self.of(tid, &mapped, now);
            }
        }
    }
}
