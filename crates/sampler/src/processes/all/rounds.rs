//! What is done for all processes once in a round.

use super::{AFTER_EXIT, Processes};
use crate::files::Files;
use crate::processes::mappings::current_mappings;
use crate::processes::process::Process;
use crate::processes::space::Mapping;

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
