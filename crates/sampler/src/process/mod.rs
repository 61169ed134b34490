//! Follows processes and their threads through perf's records.

mod copied_text;
mod description;
mod memory;
mod publish;
mod space;

pub use description::{Description, Filter};
pub(crate) use memory::{Memory, current_mappings};
pub(crate) use publish::InGeneratedCode;
pub(crate) use space::{AddressSpace, Backing, Mapping};

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_linux::procfs;
use unspool_profile::{Thread, ThreadId};

use crate::Options;
use crate::files::Files;
use crate::runtime::Services;
use description::Described;
use unspool_linux::bpf::RuntimeMessage;
use unspool_linux::perf::{Change, Task};

/// A thread runs on in the kernel after its exit record, and is remembered for this many
/// nanoseconds.
const AFTER_EXIT: u64 = 1_000_000_000;

/// Excluded processes are looked at again this often, since they may have been moved to another
/// cgroup.
const BETWEEN_REVIEWS: u64 = 60_000_000_000;

/// A thread with an id, and what its process was then.
pub(crate) type SampledThread = (Thread, Arc<Description>);

/// Numbers changes and publications in one order. No number is 0.
#[derive(Default)]
pub(crate) struct Serials(u64);

impl Serials {
    pub(crate) fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

#[derive(Default)]
pub(crate) struct Process {
    pub(crate) memory: Memory,
    threads: FxHashMap<u32, ThreadState>,
    live_threads: usize,
    has_outdated_threads: bool,
    /// It is our own child, and has not yet become the command.
    is_dormant: bool,
    described: Described,
}

struct ThreadState {
    name: Rc<str>,
    /// Given when it is first sampled under this name.
    id: Option<ThreadId>,
    exited_at: Option<u64>,
}

impl Process {
    fn read_threads(&mut self, pid: u32) {
        for (tid, name) in procfs::threads(pid)
            .into_iter()
            .filter_map(|tid| Some((tid, procfs::thread_name(tid)?)))
        {
            if self
                .threads
                .get(&tid)
                .is_none_or(|known| *known.name != name)
            {
                self.add_thread(tid, name.into());
            }
        }
    }

    fn add_thread(&mut self, tid: u32, name: Rc<str>) {
        let replaced = self.threads.insert(
            tid,
            ThreadState {
                name,
                id: None,
                exited_at: None,
            },
        );
        self.live_threads += usize::from(replaced.is_none_or(|old| old.exited_at.is_some()));
    }
}

pub(crate) struct Processes {
    by_pid: FxHashMap<u32, Process>,
    exits: VecDeque<(u64, Task)>,
    /// The events see tasks that are not targets, so only the processes known here, and their
    /// children, count.
    only_known: bool,
    pub(crate) services: Services,
    /// Processes that have handed off a sample since [`Processes::publish`] last ran.
    waiting: Vec<u32>,
    sampled_threads: Vec<SampledThread>,
    saw_exit: bool,
    describes: bool,
    filter: Option<Filter>,
    reviewed_at: u64,
}

impl Processes {
    pub(crate) fn new(services: Services, only_known: bool, options: &Options) -> Self {
        let (by_pid, exits, waiting, sampled_threads, saw_exit, reviewed_at) = Default::default();
        let (describes, filter) = (options.describes, options.filter.clone());
        Self {
            by_pid,
            exits,
            only_known,
            services,
            waiting,
            sampled_threads,
            saw_exit,
            describes,
            filter,
            reviewed_at,
        }
    }

    /// Starts to follow a process that is already running.
    pub(crate) fn attach(&mut self, pid: u32, files: &mut Files) {
        let mut process = Process::default();
        process.read_threads(pid);
        process
            .memory
            .read_from_proc(pid, files, &mut self.services.serials);
        self.insert(pid, process);
        self.describe(pid);
    }

    /// Reads what `pid` is, unless that is fresh, and tells the walker whether the filter wants it.
    fn describe(&mut self, pid: u32) {
        let described = self
            .by_pid
            .get_mut(&pid)
            .map(|process| &mut process.described);
        let Some(described) = described.filter(|described| self.describes && !described.is_fresh)
        else {
            return;
        };
        described.refresh(pid);
        described.is_excluded = self
            .filter
            .as_ref()
            .is_some_and(|wants| !wants.0(pid, &described.description));
        self.services
            .publisher
            .iter()
            .for_each(|publisher| publisher.set_excluded(pid, described.is_excluded));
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

    fn insert(&mut self, pid: u32, mut process: Process) {
        process.memory.attend(pid, &mut self.services);
        self.services
            .publisher
            .iter()
            .for_each(|publisher| publisher.set_target(pid, true));
        self.services
            .publisher
            .iter()
            .for_each(|publisher| publisher.set_excluded(pid, false));
        self.by_pid.insert(pid, process);
    }

    fn remove(&mut self, pid: u32) {
        self.services
            .publisher
            .iter()
            .for_each(|publisher| publisher.set_target(pid, false));
        self.services
            .publisher
            .iter()
            .for_each(|publisher| publisher.set_excluded(pid, false));
        self.by_pid.remove(&pid);
    }

    /// Whether `pid` is followed. A process that has come into the scope unseen is from now on.
    fn follows(&mut self, pid: u32, files: &mut Files) -> bool {
        let is_known = self.by_pid.contains_key(&pid);
        if !is_known && !self.only_known && pid != 0 {
            self.attach(pid, files);
        }
        self.by_pid.contains_key(&pid)
    }

    pub(crate) fn apply(&mut self, time: u64, change: Change, files: &mut Files) {
        match change {
            Change::Mapped(task, mapped) => {
                if let (true, Some(process)) = (
                    self.follows(task.pid, files),
                    self.by_pid.get_mut(&task.pid),
                ) {
                    process
                        .memory
                        .map(task.tid, &mapped, time, files, &mut self.services.serials);
                    process.memory.attend(task.pid, &mut self.services);
                    if std::mem::take(&mut process.described.awaits_executable) {
                        process.described.set_executable(mapped.path);
                        self.describe(task.pid);
                    }
                }
            }
            Change::Forked { child, parent } => self.fork(child, parent, time, files),
            Change::Named {
                task,
                name,
                by_exec,
            } => {
                if by_exec && (self.by_pid.contains_key(&task.pid) || !self.only_known) {
                    let before = self
                        .by_pid
                        .get(&task.pid)
                        .map(|process| process.described.description.clone());
                    let described = Described {
                        description: before.unwrap_or_default(),
                        awaits_executable: self.describes,
                        ..Described::default()
                    };
                    self.insert(
                        task.pid,
                        Process {
                            described,
                            ..Process::default()
                        },
                    );
                }
                if let Some(process) = self.by_pid.get_mut(&task.pid) {
                    process.add_thread(task.tid, name.into());
                }
            }
            Change::Exited(task) => self.exit(task, time),
            Change::Lost => self.distrust(time),
        }
    }

    /// Has every process read again when it is next sampled, and lets go of the threads whose exits
    /// were lost.
    fn distrust(&mut self, time: u64) {
        let mut gone = Vec::new();
        for (&pid, process) in &mut self.by_pid {
            process.memory.distrust();
            (process.has_outdated_threads, process.is_dormant) = (true, false);
            let live = process
                .threads
                .iter()
                .filter(|(_, thread)| thread.exited_at.is_none());
            gone.extend(
                live.map(|(&tid, _)| Task { pid, tid })
                    .filter(|task| !procfs::folder(task.tid).exists()),
            );
        }
        gone.into_iter().for_each(|task| self.exit(task, time));
    }

    fn fork(&mut self, child: Task, parent: Task, time: u64, files: &mut Files) {
        let (true, Some(process)) = (
            self.follows(parent.pid, files),
            self.by_pid.get_mut(&parent.pid),
        ) else {
            // Whoever had this pid before is gone.
            return self.remove(child.pid);
        };
        let name = match process.threads.get(&parent.tid) {
            Some(creator) => creator.name.clone(),
            None => procfs::thread_name(child.tid).unwrap_or_default().into(),
        };
        if child.pid == parent.pid {
            return process.add_thread(child.tid, name);
        }
        let described = Described {
            description: process.described.description.clone(),
            ..Described::default()
        };
        let mut forked = Process {
            memory: process.memory.fork(child.pid, time),
            described,
            ..Process::default()
        };
        forked.add_thread(child.tid, name);
        self.insert(child.pid, forked);
    }

    fn exit(&mut self, task: Task, time: u64) {
        let Some(process) = self.by_pid.get_mut(&task.pid) else {
            return;
        };
        let Some(thread) = process
            .threads
            .get_mut(&task.tid)
            .filter(|thread| thread.exited_at.is_none())
        else {
            return;
        };
        thread.exited_at = Some(time);
        process.live_threads -= 1;
        if process.live_threads == 0 {
            (process.memory, self.saw_exit) = (Memory::default(), true);
        }
        self.exits.push_back((time, task));
    }

    pub(crate) fn take_saw_exit(&mut self) -> bool {
        std::mem::take(&mut self.saw_exit)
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

    /// The process and thread of a sample. The events give samples of targets only, so an unknown
    /// one is adopted.
    pub(crate) fn sampled(
        &mut self,
        task: Task,
        files: &mut Files,
    ) -> Option<(&mut Process, ThreadId, &mut Serials)> {
        if !self.by_pid.contains_key(&task.pid) {
            self.attach(task.pid, files);
        }
        if self.describes
            && self
                .by_pid
                .get(&task.pid)
                .is_some_and(|process| !process.described.awaits_executable)
        {
            self.describe(task.pid);
        }
        let process = self
            .by_pid
            .get_mut(&task.pid)
            .filter(|process| !process.is_dormant && !process.described.is_excluded)?;
        if self.filter.is_some() && process.described.awaits_executable {
            return None;
        }
        process.memory.attend(task.pid, &mut self.services);
        if std::mem::take(&mut process.has_outdated_threads) {
            process.read_threads(task.pid);
        }
        if !process.threads.contains_key(&task.tid) {
            process.add_thread(
                task.tid,
                procfs::thread_name(task.tid).unwrap_or_default().into(),
            );
        }
        let thread = process.threads.get_mut(&task.tid)?;
        let id = *thread.id.get_or_insert_with(|| {
            let named = Thread {
                pid: task.pid,
                tid: task.tid,
                name: thread.name.to_string(),
            };
            self.sampled_threads
                .push((named, process.described.description.clone()));
            ThreadId(self.sampled_threads.len() as u32 - 1)
        });
        Some((process, id, &mut self.services.serials))
    }

    pub(crate) fn take_message(&mut self, text: &RuntimeMessage<'_>) {
        let hosted = self
            .by_pid
            .get(&text.pid)
            .and_then(|process| process.memory.hosted.as_ref());
        hosted
            .into_iter()
            .for_each(|hosted| hosted.borrow_mut().take_message(text));
    }

    /// For when a file has turned out to hold a runtime.
    pub(crate) fn look_for_runtimes(&mut self) {
        for (&pid, process) in &mut self.by_pid {
            process.memory.look_for_runtimes();
            process.memory.attend(pid, &mut self.services);
        }
    }

    /// Takes the threads that have an id.
    pub(crate) fn take_sampled_threads(&mut self, now: u64) -> Vec<SampledThread> {
        for (Thread { pid, tid, .. }, _) in &self.sampled_threads {
            let Some(process) = self.by_pid.get_mut(pid) else {
                continue;
            };
            process.described.is_fresh = false;
            process
                .threads
                .get_mut(tid)
                .into_iter()
                .for_each(|state| state.id = None);
        }
        if self.filter.is_some() && now > self.reviewed_at + BETWEEN_REVIEWS {
            self.reviewed_at = now;
            for (&pid, process) in self
                .by_pid
                .iter_mut()
                .filter(|(_, process)| process.described.is_excluded)
            {
                process.described.is_fresh = false;
                self.services
                    .publisher
                    .iter()
                    .for_each(|publisher| publisher.set_excluded(pid, false));
            }
        }
        std::mem::take(&mut self.sampled_threads)
    }

    pub(crate) fn add_sampled_thread(&mut self, thread: SampledThread) -> ThreadId {
        self.sampled_threads.push(thread);
        ThreadId(self.sampled_threads.len() as u32 - 1)
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// The mappings of each process, by its pid.
    pub(crate) fn address_spaces(&self) -> impl Iterator<Item = (u32, &AddressSpace)> {
        self.by_pid
            .iter()
            .map(|(&pid, process)| (pid, &*process.memory.space))
    }

    /// Every thread that is followed.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.by_pid
            .iter()
            .flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }))
    }

    /// Whether `task` is followed, and has not exited.
    pub(crate) fn is_live(&self, task: Task) -> bool {
        let process = self
            .by_pid
            .get(&task.pid)
            .filter(|process| !process.is_dormant);
        process
            .and_then(|process| process.threads.get(&task.tid))
            .is_some_and(|thread| thread.exited_at.is_none())
    }

    /// Retires the processes that were published with a table that has since been evicted.
    pub(crate) fn retire_evicted(&mut self) {
        self.by_pid
            .values_mut()
            .for_each(|process| process.memory.retire_if_evicted());
    }

    /// Has `pid` published by the next call of [`Processes::publish`].
    pub(crate) fn queue_for_publishing(&mut self, pid: u32) {
        self.waiting.push(pid);
    }

    pub(crate) fn publish(&mut self, files: &Files) {
        for pid in self.waiting.drain(..) {
            let Some(process) = self.by_pid.get_mut(&pid) else {
                continue;
            };
            process.memory.attend(pid, &mut self.services);
            if let Services {
                publisher: Some(publisher),
                serials,
                ..
            } = &mut self.services
            {
                process.memory.publish(pid, publisher, files, serials);
            }
        }
    }
}
