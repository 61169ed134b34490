//! One process, and its threads.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::procfs;
use unspool_profile::ThreadId;

use super::description::Described;
use super::mappings::Mappings;
use super::runtimes::SharedRuntimes;

#[derive(Default)]
pub(super) struct Process {
    pub(super) mappings: Mappings,
    /// By tid. Those that have exited stay for a while.
    pub(super) threads: FxHashMap<u32, ThreadState>,
    pub(super) live_threads: usize,
    /// Records have been lost, so its threads may have other names by now.
    pub(super) has_outdated_threads: bool,
    /// It is our own child, and has not yet become the command.
    pub(super) is_dormant: bool,
    pub(super) described: Described,
}

pub(super) struct ThreadState {
    pub(super) name: Rc<str>,
    /// Given when it is first sampled under this name.
    pub(super) id: Option<ThreadId>,
    pub(super) exited_at: Option<u64>,
    /// Its id in its own pid namespace, once that has been asked for.
    pub(super) own_tid: Option<u32>,
    /// What its runtime calls it, and how many samples it has had without that.
    runtime_name: Option<Rc<str>>,
    samples_unnamed: u64,
}

impl ThreadState {
    /// The name that its samples get.
    pub(super) fn shown_name(&self) -> &Rc<str> {
        self.runtime_name.as_ref().unwrap_or(&self.name)
    }

    /// Asks the runtimes for its name, unless they have given one. Most threads never get one, so
    /// this asks ever more seldom. True if it has got one now.
    pub(super) fn ask_name(&mut self, tid: u32, runtimes: &SharedRuntimes) -> bool {
        if self.runtime_name.is_some() || runtimes.is_empty() {
            return false;
        }
        self.samples_unnamed += 1;
        if self.samples_unnamed.is_power_of_two() {
            self.runtime_name = runtimes.get().thread_name(tid).map(Rc::from);
        }
        self.runtime_name.is_some()
    }
}

impl Process {
    /// Takes the threads that process `pid` has now.
    pub(super) fn read_threads(&mut self, pid: u32) {
        for tid in procfs::threads(pid) {
            if let Some(name) = procfs::thread_name(tid)
                && self
                    .threads
                    .get(&tid)
                    .is_none_or(|known| *known.name != name)
            {
                self.add_thread(tid, name.into());
            }
        }
        self.has_outdated_threads = false;
    }

    /// Adds a thread, or renames it.
    pub(super) fn add_thread(&mut self, tid: u32, name: Rc<str>) {
        if !self.has_live_thread(tid) {
            self.live_threads += 1;
        }
        self.threads.insert(
            tid,
            ThreadState {
                name,
                id: None,
                exited_at: None,
                own_tid: None,
                runtime_name: None,
                samples_unnamed: 0,
            },
        );
    }

    pub(super) fn has_live_thread(&self, tid: u32) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| thread.exited_at.is_none())
    }
}
