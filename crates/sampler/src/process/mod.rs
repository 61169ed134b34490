//! Follows processes and their threads through perf's records.

mod copied_text;
mod memory;
pub(crate) mod procfs;
mod publish;
mod space;

pub(crate) use memory::Memory;
pub(crate) use space::{AddressSpace, Backing, Mapping};

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::{Thread, ThreadId};

use crate::files::Files;
use crate::kernel::Text;
use crate::perf::{Change, Task};
use crate::runtime::Services;

/// A thread runs on in the kernel after its exit record, and is remembered for this many nanoseconds.
const AFTER_EXIT: u64 = 1_000_000_000;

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
}

struct ThreadState {
    name: Rc<str>,
    /// Given when it is first sampled under this name.
    id: Option<ThreadId>,
    exited_at: Option<u64>,
}

impl Process {
    fn read_threads(&mut self, pid: u32) {
        for (tid, name) in procfs::threads(pid).into_iter().filter_map(|tid| Some((tid, procfs::thread_name(tid)?))) {
            if self.threads.get(&tid).is_none_or(|known| *known.name != name) {
                self.add_thread(tid, name.into());
            }
        }
    }

    fn add_thread(&mut self, tid: u32, name: Rc<str>) {
        let replaced = self.threads.insert(tid, ThreadState { name, id: None, exited_at: None });
        self.live_threads += usize::from(replaced.is_none_or(|old| old.exited_at.is_some()));
    }
}

pub(crate) struct Processes {
    by_pid: FxHashMap<u32, Process>,
    exits: VecDeque<(u64, Task)>,
    /// The events see tasks that are not targets, so only the processes known here, and their children, count.
    only_known: bool,
    pub(crate) services: Services,
    /// Processes that have handed off a sample since [`Processes::publish`] last ran.
    waiting: Vec<u32>,
    sampled_threads: Vec<Thread>,
    saw_exit: bool,
}

impl Processes {
    pub(crate) fn new(services: Services, only_known: bool) -> Self {
        let (by_pid, exits, waiting, sampled_threads) = Default::default();
        Self { by_pid, exits, only_known, services, waiting, sampled_threads, saw_exit: false }
    }

    /// Starts to follow a process that is already running.
    pub(crate) fn attach(&mut self, pid: u32, files: &mut Files) {
        let mut process = Process::default();
        process.read_threads(pid);
        process.memory.read_from_proc(pid, files, &mut self.services.serials);
        self.insert(pid, process);
    }

    /// Starts to follow our own child, from its exec on.
    pub(crate) fn expect(&mut self, pid: u32) {
        self.insert(pid, Process { is_dormant: true, ..Process::default() });
    }

    fn insert(&mut self, pid: u32, mut process: Process) {
        process.memory.attend(pid, &mut self.services);
        self.services.publisher.iter().for_each(|publisher| publisher.set_target(pid, true));
        self.by_pid.insert(pid, process);
    }

    fn remove(&mut self, pid: u32) {
        self.services.publisher.iter().for_each(|publisher| publisher.set_target(pid, false));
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
                if let (true, Some(process)) = (self.follows(task.pid, files), self.by_pid.get_mut(&task.pid)) {
                    process.memory.map(task.tid, &mapped, time, files, &mut self.services.serials);
                    process.memory.attend(task.pid, &mut self.services);
                }
            }
            Change::Forked { child, parent } => self.fork(child, parent, time, files),
            Change::Named { task, name, by_exec } => {
                if by_exec && (self.by_pid.contains_key(&task.pid) || !self.only_known) {
                    self.insert(task.pid, Process::default());
                }
                if let Some(process) = self.by_pid.get_mut(&task.pid) {
                    process.add_thread(task.tid, name.into());
                }
            }
            Change::Exited(task) => self.exit(task, time),
            Change::Lost => self.distrust(time),
        }
    }

    /// Has every process read again when it is next sampled, and lets go of the threads whose exits were lost.
    fn distrust(&mut self, time: u64) {
        let mut gone = Vec::new();
        for (&pid, process) in &mut self.by_pid {
            process.memory.distrust();
            (process.has_outdated_threads, process.is_dormant) = (true, false);
            let live = process.threads.iter().filter(|(_, thread)| thread.exited_at.is_none());
            gone.extend(live.map(|(&tid, _)| Task { pid, tid }).filter(|task| !procfs::folder(task.tid).exists()));
        }
        gone.into_iter().for_each(|task| self.exit(task, time));
    }

    fn fork(&mut self, child: Task, parent: Task, time: u64, files: &mut Files) {
        let (true, Some(process)) = (self.follows(parent.pid, files), self.by_pid.get_mut(&parent.pid)) else {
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
        let mut forked = Process { memory: process.memory.fork(child.pid, time), ..Process::default() };
        forked.add_thread(child.tid, name);
        self.insert(child.pid, forked);
    }

    fn exit(&mut self, task: Task, time: u64) {
        let Some(process) = self.by_pid.get_mut(&task.pid) else { return };
        let Some(thread) = process.threads.get_mut(&task.tid).filter(|thread| thread.exited_at.is_none()) else {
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
        while let Some((time, task)) = self.exits.pop_front_if(|(time, _)| *time + AFTER_EXIT < now) {
            let Some(process) = self.by_pid.get_mut(&task.pid) else { continue };
            if process.threads.get(&task.tid).is_some_and(|thread| thread.exited_at == Some(time)) {
                process.threads.remove(&task.tid);
                if process.threads.is_empty() {
                    self.remove(task.pid);
                }
            }
        }
    }

    /// The process and thread of a sample. The events give samples of targets only, so an unknown one is adopted.
    pub(crate) fn sampled(&mut self, task: Task, files: &mut Files) -> Option<(&mut Process, ThreadId, &mut Serials)> {
        if !self.by_pid.contains_key(&task.pid) {
            self.attach(task.pid, files);
        }
        let process = self.by_pid.get_mut(&task.pid).filter(|process| !process.is_dormant)?;
        process.memory.attend(task.pid, &mut self.services);
        if std::mem::take(&mut process.has_outdated_threads) {
            process.read_threads(task.pid);
        }
        if !process.threads.contains_key(&task.tid) {
            process.add_thread(task.tid, procfs::thread_name(task.tid).unwrap_or_default().into());
        }
        let thread = process.threads.get_mut(&task.tid)?;
        let id = *thread.id.get_or_insert_with(|| {
            self.sampled_threads.push(Thread { pid: task.pid, tid: task.tid, name: thread.name.to_string() });
            ThreadId(self.sampled_threads.len() as u32 - 1)
        });
        Some((process, id, &mut self.services.serials))
    }

    pub(crate) fn take_text(&mut self, text: &Text<'_>) {
        let hosted = self.by_pid.get(&text.part.pid).and_then(|process| process.memory.hosted.as_ref());
        hosted.into_iter().for_each(|hosted| hosted.borrow_mut().take_text(text));
    }

    /// For when a file has turned out to hold a runtime.
    pub(crate) fn look_for_runtimes(&mut self) {
        for (&pid, process) in &mut self.by_pid {
            process.memory.look_for_runtimes();
            process.memory.attend(pid, &mut self.services);
        }
    }

    /// Takes the threads that have an id.
    pub(crate) fn take_sampled_threads(&mut self) -> Vec<Thread> {
        for Thread { pid, tid, .. } in &self.sampled_threads {
            let state = self.by_pid.get_mut(pid).and_then(|process| process.threads.get_mut(tid));
            state.into_iter().for_each(|state| state.id = None);
        }
        std::mem::take(&mut self.sampled_threads)
    }

    pub(crate) fn add_sampled_thread(&mut self, thread: Thread) -> ThreadId {
        self.sampled_threads.push(thread);
        ThreadId(self.sampled_threads.len() as u32 - 1)
    }

    /// Every thread that is followed.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.by_pid.iter().flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }))
    }

    /// Whether `task` is followed, and has not exited.
    pub(crate) fn is_live(&self, task: Task) -> bool {
        let process = self.by_pid.get(&task.pid).filter(|process| !process.is_dormant);
        process.and_then(|process| process.threads.get(&task.tid)).is_some_and(|thread| thread.exited_at.is_none())
    }

    /// Retires the processes that were published with a table that has since been evicted.
    pub(crate) fn retire_evicted(&mut self) {
        self.by_pid.values_mut().for_each(|process| process.memory.retire_if_evicted());
    }

    /// Has `pid` published by the next call of [`Processes::publish`].
    pub(crate) fn queue_for_publishing(&mut self, pid: u32) {
        self.waiting.push(pid);
    }

    pub(crate) fn publish(&mut self, files: &Files) {
        for pid in self.waiting.drain(..) {
            let Some(process) = self.by_pid.get_mut(&pid) else { continue };
            process.memory.attend(pid, &mut self.services);
            if let Services { publisher: Some(publisher), serials, .. } = &mut self.services {
                process.memory.publish(pid, publisher, files, serials);
            }
        }
    }
}
