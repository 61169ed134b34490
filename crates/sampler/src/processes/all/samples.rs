//! What a sample needs of its process and its thread.

use super::{Processes, Sampled, SampledThread};
use crate::files::Files;
use crate::processes::process::ThreadState;
use crate::processes::runtimes::SharedRuntimes;
use crate::processes::space::AddressSpace;
use std::rc::Rc;
use std::sync::Arc;
use unspool_linux::bpf::RuntimeMessage;
use unspool_linux::bpf::layout::Stamp;
use unspool_linux::perf::Task;
use unspool_linux::procfs;
use unspool_profile::{Thread, ThreadId};
use unspool_runtimes::ProcessRuntimes;
use unspool_unwind::RuntimeAddress;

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
        let name = current_name(
            task.tid,
            state,
            &process.mappings.runtimes,
            &mut self.sampled_threads,
        );
        // An id stands for one description, which may have changed since, as at the end of an exec.
        let description = &process.described.description;
        state
            .id
            .take_if(|id| !Arc::ptr_eq(&self.sampled_threads[id.index()].description, description));
        let thread = *state.id.get_or_insert_with(|| {
            self.sampled_threads.push(SampledThread {
                thread: Thread {
                    pid: task.pid,
                    tid: task.tid,
                    name: name.to_string(),
                },
                description: description.clone(),
            });
            ThreadId(self.sampled_threads.len() as u32 - 1)
        });
        Some(Sampled {
            thread,
            space: process.mappings.space.clone(),
            runtimes: process.mappings.runtimes.clone(),
        })
    }

    /// The name that the samples of `task` get, if it is followed.
    pub(crate) fn shown_name(&mut self, task: Task) -> Option<Rc<str>> {
        let process = self.by_pid.get_mut(&task.pid)?;
        let state = process.threads.get_mut(&task.tid)?;
        Some(current_name(
            task.tid,
            state,
            &process.mappings.runtimes,
            &mut self.sampled_threads,
        ))
    }

    /// The thread in the process of `thread` that has `own_tid` in its own pid namespace.
    pub(crate) fn sibling(&mut self, thread: ThreadId, own_tid: u32) -> Option<Task> {
        let pid = self.sampled_threads[thread.index()].thread.pid;
        for (&tid, state) in &mut self.by_pid.get_mut(&pid)?.threads {
            let in_own_namespace = || procfs::status_numbers(tid, "NSpid").pop().unwrap_or(tid);
            if *state.own_tid.get_or_insert_with(in_own_namespace) == own_tid {
                return Some(Task { pid, tid });
            }
        }
        None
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

    pub(crate) fn space_of(&self, pid: u32) -> Rc<AddressSpace> {
        let process = self.by_pid.get(&pid);
        process
            .map(|process| process.mappings.space.clone())
            .unwrap_or_default()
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

    /// The same for a thread that holds memory. Its later samples get that id too, so that a thread
    /// does not come to have one for each part.
    pub(crate) fn carry_thread(&mut self, old: &SampledThread) -> ThreadId {
        let mut carried = old.clone();
        let next = ThreadId(self.sampled_threads.len() as u32);
        if let Some(process) = self.by_pid.get_mut(&old.thread.pid)
            && let Some(state) = process.threads.get_mut(&old.thread.tid)
            && **state.shown_name() == *old.thread.name
        {
            carried.description = process.described.description.clone();
            let id = *state.id.get_or_insert(next);
            if id != next {
                return id;
            }
        }
        self.add_sampled_thread(carried)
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

/// A name that the thread's runtime has only now given also goes to its samples so far.
fn current_name(
    tid: u32,
    state: &mut ThreadState,
    runtimes: &SharedRuntimes,
    sampled: &mut [SampledThread],
) -> Rc<str> {
    if state.ask_name(tid, runtimes)
        && let Some(id) = state.id
    {
        sampled[id.index()].thread.name = state.shown_name().to_string();
    }
    state.shown_name().clone()
}
