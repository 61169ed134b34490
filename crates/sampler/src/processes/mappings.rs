//! What we know of one process's mappings, and how far that can be trusted.

use std::rc::Rc;

use unspool_linux::bpf::Publisher;
use unspool_linux::perf::{self, Mapped, Task};
use unspool_linux::procfs;
use unspool_runtimes::{Follower, is_jitdump};
use unspool_unwind::RuntimeAddress;

use super::publish::Published;
use super::runtimes::SharedRuntimes;
use super::serials::Serials;
use super::space::{AddressSpace, Mapping};
use crate::files::{Backing, Files, Original, is_anonymous};

/// How long a possible copy of a file's code has to become one, in nanoseconds.
const TIME_TO_COPY: u64 = 3_000_000_000;
/// The least time between two readings of `/proc` for code that no record announced.
const BETWEEN_READINGS: u64 = 250_000_000;

/// What a change to any process's mappings draws on.
pub(super) struct Shared<'a> {
    pub(super) files: &'a mut Files,
    pub(super) serials: &'a mut Serials,
    pub(super) follower: &'a mut Follower,
}

#[derive(Default)]
pub(super) struct Mappings {
    /// Shared with forks and with waiting samples, and copied when it changes.
    pub(super) space: Rc<AddressSpace>,
    pub(super) runtimes: SharedRuntimes,
    pub(super) published: Published,
    /// Records have been lost, so `space` may be wrong until `/proc` has been read.
    is_outdated: bool,
    /// When `/proc` was last read.
    read_at: u64,
    /// While some memory may become a copy of a file's code, when to give up on that.
    copy_deadline: Option<u64>,
}

impl Mappings {
    /// Those of a child with `pid` that was forked at `time`.
    pub(super) fn fork(&self, pid: u32, time: u64) -> Self {
        Self {
            space: self.space.clone(),
            runtimes: self.runtimes.fork(pid, time),
            published: Published::default(),
            ..*self
        }
    }

    /// Takes the record of a new mapping.
    pub(super) fn map(&mut self, task: Task, mapped: &Mapped, time: u64, shared: &mut Shared<'_>) {
        if is_jitdump(mapped) {
            self.runtimes
                .expect_jitdump(shared.files.open_jitdump(task.tid, mapped));
            return;
        }
        let addresses = &mapped.addresses;
        let mut backing = shared.files.backing_of(task.tid, mapped, time);
        let around = self.space.containing(addresses);
        if matches!(backing, Backing::Anonymous) {
            if around.is_some_and(|old| old.backing.may_be_copy()) {
                return;
            }
            let mut replaced = self
                .space
                .overlapping(addresses)
                .map(|old| old.backing.current());
            if let Some(old) = replaced.find(|old| !matches!(old, Backing::Anonymous)) {
                backing = shared.files.backing_of_possible_copy(
                    task.tid,
                    mapped,
                    Original::Replaced(old.clone()),
                );
            }
        }
        // `mprotect` gives a record too.
        if around.is_some_and(|old| old.backing.agrees_with(&backing)) {
            return;
        }
        if self
            .space
            .overlapping(addresses)
            .any(|old| !old.backing.agrees_with(&backing))
        {
            self.published.is_strict = true;
        }
        let mapping = Mapping {
            addresses: addresses.clone(),
            backing,
            since: shared.serials.next(),
        };
        self.insert(task.pid, mapping, time, shared.follower);
    }

    fn insert(&mut self, pid: u32, mapping: Mapping, time: u64, follower: &mut Follower) {
        if mapping.backing.may_be_copy() {
            self.copy_deadline = Some(time + TIME_TO_COPY);
        }
        self.runtimes.examine(pid, &mapping, follower);
        self.published.withdraw();
        Rc::make_mut(&mut self.space).insert(mapping);
    }

    /// For when records have been lost.
    pub(super) fn distrust(&mut self) {
        self.is_outdated = true;
        self.published.withdraw();
    }

    /// Replaces the mappings with those that the process has now. If it is gone, they stay.
    pub(super) fn read_from_proc(&mut self, pid: u32, shared: &mut Shared<'_>) {
        let now = perf::now();
        self.read_at = now;
        let Some((tid, all)) = current_mappings(pid) else {
            return;
        };
        let before = std::mem::take(&mut self.space);
        self.is_outdated = false;
        // The last mapping so far that has the first byte of a file.
        let mut header = None;
        for (mapped, is_executable) in &all {
            if mapped.offset == 0 && !is_anonymous(mapped) {
                header = Some(mapped);
            }
            if !is_executable {
                continue;
            }
            if is_jitdump(mapped) {
                self.runtimes
                    .expect_jitdump(shared.files.open_jitdump(tid, mapped));
                continue;
            }
            let mut backing = shared.files.backing_of(tid, mapped, now);
            if let (Backing::Anonymous, Some(header)) = (&backing, header) {
                let file = shared.files.backing_of(tid, header, now);
                backing = shared.files.backing_of_possible_copy(
                    tid,
                    mapped,
                    Original::Header(file, header.addresses.start),
                );
            }
            let since = match before.containing(&mapped.addresses) {
                Some(same) if same.backing.agrees_with(&backing) => same.since,
                _ => shared.serials.next(),
            };
            let mapping = Mapping {
                addresses: mapped.addresses.clone(),
                backing,
                since,
            };
            self.insert(pid, mapping, now, shared.follower);
        }
        Rc::make_mut(&mut self.space).version = shared.serials.next();
    }

    /// Gives the mappings, brought up to date for a sample that the user walker is to finish, and whose
    /// leaf is at `pc`. `None` if records were lost and that can no longer be made good.
    pub(super) fn prepare_for_walk(
        &mut self,
        task: Task,
        time: u64,
        pc: RuntimeAddress,
        shared: &mut Shared<'_>,
    ) -> Option<Rc<AddressSpace>> {
        // `mremap` moves code without a record, and a process can leave a cgroup and come back.
        let is_unannounced =
            self.space.find(pc).is_none() && time > self.read_at + BETWEEN_READINGS;
        if self.is_outdated || is_unannounced {
            self.read_from_proc(task.pid, shared);
        }
        if let Some(deadline) = self.copy_deadline.take() {
            self.settle_copies(task, time, deadline, shared);
        }
        if self.is_outdated {
            return None;
        }
        Some(self.space.clone())
    }

    /// Decides on the possible copies of files' code that match by now, or have had their time.
    fn settle_copies(&mut self, task: Task, time: u64, deadline: u64, shared: &mut Shared<'_>) {
        let undecided: Vec<Mapping> = self
            .space
            .mappings()
            .filter(|mapping| mapping.backing.may_be_copy())
            .cloned()
            .collect();
        for mapping in undecided {
            let decision = match mapping.backing.current() {
                Backing::PossibleCopy(copy) if time > deadline => {
                    Some(copy.confirm(task.tid).unwrap_or(Backing::Anonymous))
                }
                Backing::PossibleCopy(copy) => copy.confirm(task.tid),
                _ => None,
            };
            match decision {
                Some(backing) => {
                    let settled = Mapping {
                        addresses: mapping.addresses,
                        backing,
                        since: shared.serials.next(),
                    };
                    self.insert(task.pid, settled, time, shared.follower);
                }
                None => self.copy_deadline = Some(deadline),
            }
        }
    }

    /// Looks again at the files that are open, for one that has turned out to hold a runtime.
    pub(super) fn look_for_runtimes(&self, pid: u32, follower: &mut Follower) {
        for mapping in self.space.mappings() {
            if mapping.file().is_some() {
                self.runtimes.examine(pid, mapping, follower);
            }
        }
    }

    /// Tells the kernel walker what the process's runtimes need of it, if that has changed.
    pub(super) fn publish_needs(&mut self, publisher: Option<&Publisher>, serials: &mut Serials) {
        if !self.runtimes.is_empty() {
            let runtimes = self.runtimes.get();
            if runtimes.has_runtime() {
                self.published.withdraw_unless_for_runtime_frames();
            }
            let needs = runtimes.publish(publisher, || serials.next());
            self.published.set_needs(needs);
        }
    }
}

/// A thread of a process, and every mapping that it has now, with whether that is executable.
pub(super) fn current_mappings(pid: u32) -> Option<(u32, Vec<(Mapped, bool)>)> {
    let read = |tid| {
        let all = procfs::mappings(&procfs::folder(tid)).ok()?;
        if all.is_empty() {
            None
        } else {
            Some((tid, all))
        }
    };
    // A main thread that has exited shows no mappings, but the others do.
    read(pid).or_else(|| procfs::threads(pid).into_iter().find_map(read))
}
