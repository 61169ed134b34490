//! All the processes of a recording.

mod rounds;
mod samples;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::Publisher;
use unspool_linux::perf::{Change, Mapped, Task};
use unspool_linux::procfs;
use unspool_profile::{Thread, ThreadId};
use unspool_runtimes::Follower;

use super::description::Description;
use super::mappings::{Mappings, Shared};
use super::process::Process;
use super::runtimes::SharedRuntimes;
use super::selection::Selection;
use super::serials::Serials;
use super::space::AddressSpace;
use crate::files::{Files, is_anonymous};
use crate::heap::News;
use crate::options::Options;

/// A thread runs on in the kernel after its exit record, and is remembered for this many
/// nanoseconds.
const AFTER_EXIT: u64 = 1_000_000_000;

/// What a [`ThreadId`] stands for.
#[derive(Clone)]
pub(crate) struct SampledThread {
    pub(crate) thread: Thread,
    /// What its process was then.
    pub(crate) description: Arc<Description>,
}

/// The thread of a sample, and its process as of that moment.
pub(crate) struct Sampled {
    pub(crate) thread: ThreadId,
    pub(crate) space: Rc<AddressSpace>,
    pub(crate) runtimes: SharedRuntimes,
}

/// What to do on a record of a process that we do not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strangers {
    /// The events see only targets, so it is one that has come into their scope unseen.
    Follow,
    /// The events see other tasks too, so only the known processes and their children count.
    Ignore,
}

pub(crate) struct Processes {
    by_pid: FxHashMap<u32, Process>,
    strangers: Strangers,
    selection: Selection,
    /// `None` without the kernel walker.
    publisher: Option<Publisher>,
    pub(crate) follower: Follower,
    serials: Serials,
    /// In time order, the threads that have exited and are still remembered.
    exits: VecDeque<(u64, Task)>,
    /// The processes that have handed off a sample in this round.
    handed_off: Vec<u32>,
    /// By [`SharedRuntimes::id`], the pid and runtimes of each process that waits for a file to be
    /// opened. It may have ended meanwhile.
    opening: FxHashMap<usize, (u32, SharedRuntimes)>,
    /// By [`ThreadId`].
    sampled_threads: Vec<SampledThread>,
    /// What has become of processes since this was last emptied, if the heap is recorded.
    pub(crate) news: Option<Vec<News>>,
    saw_exit: bool,
    saw_pressing_change: bool,
}

/// Starting to follow processes, and following their records.
impl Processes {
    pub(crate) fn new(
        publisher: Option<Publisher>,
        follower: Follower,
        strangers: Strangers,
        options: &Options,
    ) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            strangers,
            selection: Selection {
                describes: options.describes,
                filter: options.filter.clone(),
                reviewed_at: 0,
            },
            publisher,
            follower,
            serials: Serials::default(),
            exits: VecDeque::new(),
            handed_off: Vec::new(),
            opening: FxHashMap::default(),
            sampled_threads: Vec::new(),
            news: options.heap.as_ref().map(|_| Vec::new()),
            saw_exit: false,
            saw_pressing_change: false,
        }
    }

    /// Starts to follow a process that is already running.
    pub(crate) fn attach(&mut self, pid: u32, files: &mut Files) {
        let mut process = Process::default();
        process.read_threads(pid);
        self.insert(pid, process);
        self.change_mappings(pid, files, |mappings, shared| {
            mappings.read_from_proc(pid, shared);
        });
        self.describe(pid);
        self.tell(|| News::Attached(pid));
    }

    fn tell(&mut self, news: impl FnOnce() -> News) {
        if let Some(all) = &mut self.news {
            all.push(news());
        }
    }

    /// Starts to follow our own child, from its exec on.
    pub(crate) fn expect(&mut self, pid: u32) {
        self.insert(
            pid,
            Process {
                is_dormant: true,
                ..Process::default()
            },
        );
    }

    pub(crate) fn apply(&mut self, time: u64, change: Change, files: &mut Files) {
        match change {
            Change::Mapped(task, mapped) => self.map(task, mapped, time, files),
            Change::Forked { child, parent } => self.fork(child, parent, time, files),
            Change::Named {
                task,
                name,
                by_exec,
            } => {
                if by_exec {
                    self.exec(task.pid);
                }
                if let Some(process) = self.by_pid.get_mut(&task.pid) {
                    process.add_thread(task.tid, name.into());
                    // A runtime that has renamed a thread may do so again before its next sample.
                    if let Some(thread) = process.threads.get_mut(&task.tid) {
                        thread.ask_name(task.tid, &process.mappings.runtimes);
                    }
                }
            }
            Change::Exited(task) => self.exit(task, time),
            Change::Lost => self.distrust(time),
        }
    }

    fn map(&mut self, task: Task, mapped: Mapped, time: u64, files: &mut Files) {
        self.follow_if_stranger(task.pid, files);
        let is_pressing = self.change_mappings(task.pid, files, |mappings, shared| {
            mappings.map(task, &mapped, time, shared);
            mappings.published.is_strict || !mappings.runtimes.is_empty()
        });
        self.saw_pressing_change |= is_pressing == Some(true);
        if is_pressing.is_some() && !is_anonymous(&mapped) {
            self.tell(|| News::Mapped {
                task,
                mapped: mapped.clone(),
                time,
            });
        }
        if let Some(process) = self.by_pid.get_mut(&task.pid)
            && process.described.awaits_executable
        {
            process.described.set_executable(mapped.path);
            self.describe(task.pid);
        }
    }

    fn fork(&mut self, child: Task, parent: Task, time: u64, files: &mut Files) {
        self.follow_if_stranger(parent.pid, files);
        let Some(process) = self.by_pid.get_mut(&parent.pid) else {
            // Whoever had the child's pid before is gone.
            self.remove(child.pid);
            return;
        };
        let name = match process.threads.get(&parent.tid) {
            Some(creator) => creator.name.clone(),
            None => procfs::thread_name(child.tid).unwrap_or_default().into(),
        };
        if child.pid == parent.pid {
            process.add_thread(child.tid, name);
            return;
        }
        let mut forked = Process {
            mappings: process.mappings.fork(child.pid, time),
            described: process.described.inherited(),
            ..Process::default()
        };
        forked.add_thread(child.tid, name);
        self.insert(child.pid, forked);
        self.after_change(child.pid);
        self.tell(|| News::Forked {
            parent: parent.pid,
            child: child.pid,
        });
    }

    /// Nothing is left of the old program: neither its mappings nor its other threads.
    fn exec(&mut self, pid: u32) {
        let mut process = Process::default();
        match self.by_pid.get(&pid) {
            Some(before) => process.described = before.described.inherited(),
            None if self.strangers == Strangers::Ignore => return,
            None => {}
        }
        process.described.awaits_executable = self.selection.describes;
        self.insert(pid, process);
        self.tell(|| News::Replaced(pid));
    }

    fn exit(&mut self, task: Task, time: u64) {
        let Some(process) = self.by_pid.get_mut(&task.pid) else {
            return;
        };
        let Some(thread) = process.threads.get_mut(&task.tid) else {
            return;
        };
        if thread.exited_at.is_some() {
            return;
        }
        thread.exited_at = Some(time);
        process.live_threads -= 1;
        if process.live_threads == 0 {
            process.mappings = Mappings::default();
            self.saw_exit = true;
            self.tell(|| News::Ended(task.pid));
        }
        self.exits.push_back((time, task));
    }

    /// Has every process read again when it is next sampled, and lets go of the threads whose exits
    /// were among the lost records.
    fn distrust(&mut self, time: u64) {
        for process in self.by_pid.values_mut() {
            process.mappings.distrust();
            process.described.distrust();
            process.has_outdated_threads = true;
            process.is_dormant = false;
        }
        let gone: Vec<Task> = self
            .live_tasks()
            .filter(|task| !procfs::folder(task.tid).exists())
            .collect();
        for task in gone {
            self.exit(task, time);
        }
    }

    fn follow_if_stranger(&mut self, pid: u32, files: &mut Files) {
        // Pid 0 is outside our pid namespace.
        if self.strangers == Strangers::Follow && pid != 0 && !self.by_pid.contains_key(&pid) {
            self.attach(pid, files);
        }
    }

    fn insert(&mut self, pid: u32, process: Process) {
        if let Some(publisher) = &self.publisher {
            publisher.add_target(pid);
            publisher.remove_exclusion(pid);
        }
        self.by_pid.insert(pid, process);
    }

    fn remove(&mut self, pid: u32) {
        if let Some(publisher) = &self.publisher {
            publisher.remove_target(pid);
            publisher.remove_exclusion(pid);
        }
        self.by_pid.remove(&pid);
    }

    fn describe(&mut self, pid: u32) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            self.selection
                .describe(pid, &mut process.described, self.publisher.as_ref());
        }
    }

    /// Calls `change` on the mappings of `pid`, if that is followed.
    fn change_mappings<T>(
        &mut self,
        pid: u32,
        files: &mut Files,
        change: impl FnOnce(&mut Mappings, &mut Shared<'_>) -> T,
    ) -> Option<T> {
        let process = self.by_pid.get_mut(&pid)?;
        let mut shared = Shared {
            files,
            serials: &mut self.serials,
            follower: &mut self.follower,
        };
        let result = change(&mut process.mappings, &mut shared);
        self.after_change(pid);
        Some(result)
    }

    /// New mappings may have brought a runtime, or may bring one once their files are open.
    fn after_change(&mut self, pid: u32) {
        let Some(process) = self.by_pid.get_mut(&pid) else {
            return;
        };
        let runtimes = &process.mappings.runtimes;
        if runtimes.awaits_files() {
            self.opening.insert(runtimes.id(), (pid, runtimes.clone()));
        }
        process
            .mappings
            .publish_needs(self.publisher.as_ref(), &mut self.serials);
    }
}

/// What the recorder asks.
impl Processes {
    /// Whether the last thread of a process has begun to exit since the last call.
    pub(crate) fn take_saw_exit(&mut self) -> bool {
        std::mem::take(&mut self.saw_exit)
    }

    /// Whether there has been a change since the last call that the kernel walker must hear of at
    /// once: a mapping in a process that has a runtime, or that replaces its code.
    pub(crate) fn take_pressing_change(&mut self) -> bool {
        std::mem::take(&mut self.saw_pressing_change)
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.selection.filter.is_some()
    }

    pub(crate) fn has_kernel_walker(&self) -> bool {
        self.publisher.is_some()
    }

    /// Every thread that is followed.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.by_pid
            .iter()
            .flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }))
    }

    pub(crate) fn live_tasks(&self) -> impl Iterator<Item = Task> {
        self.tasks().filter(|&task| self.is_live(task))
    }

    /// Whether `task` is a target, and has not exited.
    pub(crate) fn is_live(&self, task: Task) -> bool {
        self.by_pid
            .get(&task.pid)
            .is_some_and(|process| !process.is_dormant && process.has_live_thread(task.tid))
    }
}
