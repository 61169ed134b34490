//! What we know of one process's mappings, and how far that can be trusted.

use std::cell::RefCell;
use std::rc::Rc;

use unspool_unwind::RuntimeAddress;

use super::publish::{Needs, Published};
use super::{AddressSpace, Backing, Mapping, Serials, copied_text};
use crate::files::Files;
use crate::generated::open_jitdump;
use crate::runtime::{Hosted, Services, Sign};
use unspool_linux::bpf::Publisher;
use unspool_linux::bpf::layout::Stamp;
use unspool_linux::perf::{self, Mapped, Task};
use unspool_linux::procfs;

/// In nanoseconds: how long a possible copy of a file's code has to become one, and the least time
/// between two readings of `/proc` for code that no record announced.
const TIME_TO_COPY: u64 = 3_000_000_000;
const BETWEEN_READINGS: u64 = 250_000_000;

#[derive(Default)]
pub(crate) struct Memory {
    /// Shared with forks, and with samples that wait for a table.
    pub(crate) space: Rc<AddressSpace>,
    published: Published,
    is_outdated: bool,
    read_at: u64,
    /// While there is a [`Backing::MaybeCopy`], when to give up on it.
    copy_deadline: Option<u64>,
    /// Shared with samples that wait for a table.
    pub(crate) hosted: Option<Rc<RefCell<Hosted>>>,
    /// What new mappings have shown, for `hosted`.
    signs: Vec<Sign>,
}

impl Memory {
    pub(super) fn fork(&self, pid: u32, time: u64) -> Self {
        let hosted = self
            .hosted
            .as_ref()
            .map(|hosted| Rc::new(hosted.borrow().fork(pid, time).into()));
        Self {
            space: self.space.clone(),
            published: Published::default(),
            hosted,
            signs: Vec::new(),
            ..*self
        }
    }

    /// Acts on what its mappings have shown, and keeps its runtimes' needs published.
    pub(super) fn attend(&mut self, pid: u32, services: &mut Services) {
        if !self.signs.is_empty() {
            self.hosted
                .get_or_insert_with(|| Rc::new(Hosted::new(pid).into()));
        }
        let Some(mut hosted) = self.hosted.as_ref().map(|hosted| hosted.borrow_mut()) else {
            return;
        };
        self.signs
            .drain(..)
            .for_each(|sign| hosted.add(sign, &mut services.follower));
        hosted.refresh(services);
        self.published.set_needs(Needs {
            has_request: hosted.has_request(),
            in_generated_code: hosted.in_generated_code(),
        });
    }

    /// Looks again for files that hold runtimes.
    pub(super) fn look_for_runtimes(&mut self) {
        self.signs
            .extend(self.space.mappings().filter_map(runtime_in));
    }

    /// Whether `mapped` is a jitdump, which is no code.
    fn takes_jitdump(&mut self, tid: u32, mapped: &Mapped) -> bool {
        open_jitdump(tid, mapped)
            .map(|file| self.signs.extend(file.map(Sign::Jitdump)))
            .is_some()
    }

    pub(super) fn map(
        &mut self,
        tid: u32,
        mapped: &Mapped,
        time: u64,
        files: &mut Files,
        serials: &mut Serials,
    ) {
        if self.takes_jitdump(tid, mapped) {
            return;
        }
        let file = files.of(tid, mapped, time);
        let (addresses, since) = (mapped.addresses.clone(), serials.next());
        let replaced = self
            .space
            .overlapping(&addresses)
            .find_map(|old| match &old.backing {
                Backing::File(file) | Backing::MaybeCopy(file) => Some((file.clone(), old.bias)),
                Backing::Anonymous => None,
            });
        let (backing, bias) = match (file, &replaced) {
            (Some(file), _) => (Backing::File(file.clone()), file.bias(mapped)),
            (None, Some((file, bias))) => (Backing::MaybeCopy(file.clone()), *bias),
            (None, None) => (Backing::Anonymous, 0),
        };
        let mapping = Mapping {
            addresses,
            backing,
            bias,
            since,
        };
        if !self.space.covers(&mapping) {
            self.published.is_strict |= self
                .space
                .overlapping(&mapping.addresses)
                .any(|old| !old.agrees_with(&mapping));
            self.insert(mapping, time);
        }
    }

    fn insert(&mut self, mapping: Mapping, time: u64) {
        if matches!(mapping.backing, Backing::MaybeCopy(_)) {
            self.copy_deadline = Some(time + TIME_TO_COPY);
        }
        // Every process has the vsyscall page, which is the kernel's.
        let is_generated = mapping.file().is_none() && mapping.addresses.start.cast_signed() > 0;
        self.signs
            .extend(runtime_in(&mapping).or(is_generated.then_some(Sign::GeneratedCode)));
        self.published.retire();
        Rc::make_mut(&mut self.space).insert(mapping);
    }

    pub(super) fn retire_if_evicted(&mut self) {
        self.published.retire_if_evicted();
    }

    pub(super) fn distrust(&mut self) {
        self.is_outdated = true;
        self.published.retire();
    }

    /// Replaces the mappings with those that the process has now. If it is gone, they stay.
    pub(super) fn read_from_proc(&mut self, pid: u32, files: &mut Files, serials: &mut Serials) {
        let now = perf::now();
        self.read_at = now;
        let Some((tid, all)) = current_mappings(pid) else {
            return;
        };
        let before = std::mem::take(&mut self.space);
        self.is_outdated = false;
        let mut head = None;
        for (mapped, is_executable) in &all {
            if mapped.inode != 0 && mapped.offset == 0 && !crate::files::is_anonymous(mapped) {
                head = Some(mapped);
            }
            if !is_executable || self.takes_jitdump(tid, mapped) {
                continue;
            }
            let (backing, bias) = match files.of(tid, mapped, now) {
                Some(file) => (Backing::File(file.clone()), file.bias(mapped)),
                None => head
                    .and_then(|head| {
                        let file = files.of(tid, head, now)?;
                        let bias = copied_text::bias_within(mapped, head, &file)?;
                        Some((Backing::MaybeCopy(file), bias))
                    })
                    .unwrap_or((Backing::Anonymous, 0)),
            };
            let mut mapping = Mapping {
                addresses: mapped.addresses.clone(),
                backing,
                bias,
                since: serials.next(),
            };
            if let Some(same) = before
                .find(RuntimeAddress(mapped.addresses.start))
                .filter(|_| before.covers(&mapping))
            {
                mapping.since = same.since;
            }
            self.insert(mapping, now);
        }
        Rc::make_mut(&mut self.space).version = serials.next();
    }

    /// Brings the mappings up to date for a sample that the user walker is to finish from `pc`.
    /// False if records were lost and that can no longer be made good.
    pub(crate) fn prepare(
        &mut self,
        task: Task,
        time: u64,
        pc: Option<RuntimeAddress>,
        files: &mut Files,
        serials: &mut Serials,
    ) -> bool {
        // `mremap` moves code without a record, and a process can leave a cgroup and come back.
        let is_lost = pc.is_some_and(|pc| self.space.find(pc).is_none())
            && time > self.read_at + BETWEEN_READINGS;
        if self.is_outdated || is_lost {
            self.read_from_proc(task.pid, files, serials);
        }
        if let Some(deadline) = self.copy_deadline.take() {
            self.settle_copies(task.tid, time, deadline, serials);
        }
        !self.is_outdated
    }

    fn settle_copies(&mut self, tid: u32, time: u64, deadline: u64, serials: &mut Serials) {
        let doubtful: Vec<_> = self
            .space
            .mappings()
            .filter(|mapping| matches!(mapping.backing, Backing::MaybeCopy(_)))
            .cloned()
            .collect();
        for mapping in doubtful {
            let backing = match &mapping.backing {
                Backing::MaybeCopy(file) if copied_text::matches(tid, &mapping, file) => {
                    Backing::File(file.clone())
                }
                _ if time > deadline => Backing::Anonymous,
                _ => {
                    self.copy_deadline = Some(deadline);
                    continue;
                }
            };
            self.insert(
                Mapping {
                    backing,
                    since: serials.next(),
                    ..mapping
                },
                time,
            );
        }
    }

    /// Notes that the mappings, as they are now, go with `stamp`.
    pub(crate) fn vouch(&mut self, stamp: Stamp) {
        self.published.stamp = Some(stamp).filter(|_| !self.is_outdated);
    }

    pub(super) fn publish(
        &mut self,
        pid: u32,
        publisher: &Publisher,
        files: &Files,
        serials: &mut Serials,
    ) {
        self.published
            .update(pid, &self.space, publisher, files, serials);
    }
}

/// Every mapping that a process has now, with whether it is executable, and the thread that showed
/// them.
pub(crate) fn current_mappings(pid: u32) -> Option<(u32, Vec<(Mapped, bool)>)> {
    // A main thread that has exited shows no mappings, but the others do.
    let read = |tid| {
        Some((
            tid,
            procfs::mappings(&procfs::folder(tid))
                .ok()
                .filter(|all| !all.is_empty())?,
        ))
    };
    read(pid).or_else(|| procfs::threads(pid).into_iter().find_map(read))
}

fn runtime_in(mapping: &Mapping) -> Option<Sign> {
    let runtime = mapping.file()?.runtime.get()?;
    let bias = runtime.bias(
        &mapping.addresses,
        mapping.offset_of(RuntimeAddress(mapping.addresses.start)),
    )?;
    Some(Sign::Runtime(runtime.clone(), bias))
}
