//! All the processes of a recording.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::layout::Stamp;
use unspool_linux::bpf::{Publisher, RuntimeMessage};
use unspool_linux::perf::{Change, Mapped, Task};
use unspool_linux::procfs;
use unspool_profile::{Thread, ThreadId};
use unspool_runtimes::{Follower, ProcessRuntimes};
use unspool_unwind::RuntimeAddress;

use super::description::Description;
use super::mappings::{Mappings, Shared, current_mappings};
use super::process::Process;
use super::runtimes::SharedRuntimes;
use super::selection::Selection;
use super::serials::Serials;
use super::space::{AddressSpace, Mapping};
use crate::files::Files;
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
        }
        self.exits.push_back((time, task));
    }

    /// Has every process read again when it is next sampled, and lets go of the threads whose exits
    /// were among the lost records.
    fn distrust(&mut self, time: u64) {
        for process in self.by_pid.values_mut() {
            process.mappings.distrust();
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

/// What samples need.
impl Processes {
    /// `None` if the sample does not count. The events give samples of targets only, so an unknown
    /// process is followed from now on.
    pub(crate) fn sampled(&mut self, task: Task, files: &mut Files) -> Option<Sampled> {
        if !self.by_pid.contains_key(&task.pid) {
            self.attach(task.pid, files);
        }
        let process = self.by_pid.get_mut(&task.pid)?;
        self.selection
            .describe(task.pid, &mut process.described, self.publisher.as_ref());
        if process.is_dormant || !self.selection.admits(&process.described) {
            return None;
        }
        process
            .mappings
            .publish_needs(self.publisher.as_ref(), &mut self.serials);
        if process.has_outdated_threads {
            process.read_threads(task.pid);
        }
        if !process.threads.contains_key(&task.tid) {
            process.add_thread(
                task.tid,
                procfs::thread_name(task.tid).unwrap_or_default().into(),
            );
        }
        let state = process.threads.get_mut(&task.tid)?;
        if state.ask_name(task.tid, &process.mappings.runtimes)
            && let Some(id) = state.id
        {
            self.sampled_threads[id.0 as usize].thread.name = state.shown_name().to_string();
        }
        let name = state.shown_name().clone();
        let thread = *state.id.get_or_insert_with(|| {
            self.sampled_threads.push(SampledThread {
                thread: Thread {
                    pid: task.pid,
                    tid: task.tid,
                    name: name.to_string(),
                },
                description: process.described.description.clone(),
            });
            ThreadId(self.sampled_threads.len() as u32 - 1)
        });
        Some(Sampled {
            thread,
            space: process.mappings.space.clone(),
            runtimes: process.mappings.runtimes.clone(),
        })
    }

    /// The mappings for a sample that the user walker is to finish, and whose leaf is at `pc`. `None`
    /// if records were lost and that can no longer be made good.
    pub(crate) fn mappings_for_walk(
        &mut self,
        task: Task,
        time: u64,
        pc: RuntimeAddress,
        files: &mut Files,
    ) -> Option<Rc<AddressSpace>> {
        self.change_mappings(task.pid, files, |mappings, shared| {
            mappings.prepare_for_walk(task, time, pc, shared)
        })?
    }

    /// Has the mappings of `pid` published at the end of the round, with the `stamp` of a hand-off
    /// that [`Processes::mappings_for_walk`] has just served.
    pub(crate) fn publish_later(&mut self, pid: u32, stamp: Stamp) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.mappings.published.stamp = Some(stamp);
            self.handed_off.push(pid);
        }
    }

    pub(crate) fn runtimes_of(&self, pid: u32) -> ProcessRuntimes {
        match self.by_pid.get(&pid) {
            Some(process) => process.mappings.runtimes.get(),
            None => ProcessRuntimes::default(),
        }
    }

    pub(crate) fn take_message(&self, message: &RuntimeMessage<'_>) {
        self.runtimes_of(message.pid).take_message(message);
    }

    /// Takes what each [`ThreadId`] so far stands for, and starts the ids anew.
    pub(crate) fn take_sampled_threads(&mut self, now: u64) -> Vec<SampledThread> {
        for SampledThread { thread, .. } in &self.sampled_threads {
            let Some(process) = self.by_pid.get_mut(&thread.pid) else {
                continue;
            };
            process.described.is_fresh = false;
            if let Some(state) = process.threads.get_mut(&thread.tid) {
                state.id = None;
            }
        }
        if self.selection.begin_review(now) {
            self.review_excluded();
        }
        std::mem::take(&mut self.sampled_threads)
    }

    /// Gives a new id to the thread of a sample that is left over from an earlier part.
    pub(crate) fn add_sampled_thread(&mut self, thread: SampledThread) -> ThreadId {
        self.sampled_threads.push(thread);
        ThreadId(self.sampled_threads.len() as u32 - 1)
    }

    /// Lets one more sample of each excluded process through, which has it described again.
    fn review_excluded(&mut self) {
        for (&pid, process) in &mut self.by_pid {
            if process.described.is_excluded {
                process.described.is_fresh = false;
                if let Some(publisher) = &self.publisher {
                    publisher.remove_exclusion(pid);
                }
            }
        }
    }
}

/// What is done once in a round.
impl Processes {
    /// Acts on the files that have been opened, and those that have turned out to hold a runtime.
    pub(crate) fn take_news_of_files(&mut self, files: &mut Files) {
        for (&id, (pid, runtimes)) in &self.opening {
            if runtimes.take_opened(*pid, &mut self.follower)
                && let Some(process) = self.by_pid.get_mut(pid)
                && process.mappings.runtimes.id() == id
            {
                process.mappings.published.refresh();
                process
                    .mappings
                    .publish_needs(self.publisher.as_ref(), &mut self.serials);
            }
        }
        // A jitdump names the samples of its process even after that has ended.
        self.opening.retain(|_, (_, runtimes)| {
            runtimes.awaits_jitdump() || runtimes.awaits_files() && runtimes.is_shared()
        });

        if std::mem::take(&mut files.tables.has_new_runtime) {
            for (&pid, process) in &mut self.by_pid {
                process.mappings.look_for_runtimes(pid, &mut self.follower);
                process
                    .mappings
                    .publish_needs(self.publisher.as_ref(), &mut self.serials);
            }
        }
    }

    /// Withdraws the processes that were published with a table that has since been evicted.
    pub(crate) fn withdraw_evicted(&mut self) {
        for process in self.by_pid.values_mut() {
            process.mappings.published.withdraw_if_evicted();
        }
    }

    /// Gives the kernel walker the mappings of the processes that have handed off a sample.
    pub(crate) fn publish(&mut self, files: &Files) {
        let Some(publisher) = &self.publisher else {
            self.handed_off.clear();
            return;
        };
        for pid in self.handed_off.drain(..) {
            if let Some(Process { mappings, .. }) = self.by_pid.get_mut(&pid) {
                mappings.publish_needs(Some(publisher), &mut self.serials);
                mappings.published.update(
                    pid,
                    &mappings.space,
                    publisher,
                    &files.tables,
                    &mut self.serials,
                );
            }
        }
    }

    /// Forgets the threads that exited well before `now`.
    pub(crate) fn expire(&mut self, now: u64) {
        while let Some((time, task)) = self
            .exits
            .pop_front_if(|(time, _)| *time + AFTER_EXIT < now)
        {
            let Some(process) = self.by_pid.get_mut(&task.pid) else {
                continue;
            };
            // Its ids may have passed to a new thread.
            if process
                .threads
                .get(&task.tid)
                .is_some_and(|thread| thread.exited_at == Some(time))
            {
                process.threads.remove(&task.tid);
                if process.threads.is_empty() {
                    self.remove(task.pid);
                }
            }
        }
    }

    /// Has the files closed whose mounts no process uses any more.
    pub(crate) fn review_mounts(&self, now: u64, files: &mut Files) {
        if !files.check_mounts(now) {
            return;
        }
        files.close_unused_mounts(now);
        for (&pid, process) in &self.by_pid {
            let mut own_files = process.mappings.space.mappings().filter_map(Mapping::file);
            if !own_files.any(|file| files.needs_user(file)) {
                continue;
            }
            let Some((tid, mappings)) = current_mappings(pid) else {
                continue;
            };
            for (mapped, is_executable) in mappings {
                // Code that was moved to huge pages has left only the other segments of its file
                // mapped.
                if is_executable || mapped.offset == 0 {
                    files.offer_user(tid, &mapped, now);
                }
            }
        }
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
