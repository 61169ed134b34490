//! What is done once in a round, and when a part of the recording ends.

use super::{LONGEST_WAIT, Part, Pipeline};
use crate::files::Awaited;
use crate::pipeline::intern::Interner;
use crate::pipeline::unnamed::Release;
use crate::pipeline::waiting::Stalled;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use unspool_linux::this_process::trim_allocator;
use unspool_profile::ThreadId;

impl Pipeline {
    /// Goes on with the samples for which the workers have done something.
    pub(crate) fn take_finished_jobs(&mut self) {
        let done = self.files.collect();
        self.processes.take_news_of_files(&mut self.files);
        // A runtime does not say when it is ready, so it is asked again every time.
        for awaited in done.into_iter().chain([Awaited::Runtime]) {
            for sample in self.waiting.take(awaited) {
                self.resume(sample);
            }
        }
    }

    /// Does what need not be done for each sample, once the rings have been drained.
    pub(crate) fn end_round(&mut self, now: u64) {
        self.take_finished_jobs();
        for sample in self
            .waiting
            .take_older_than(now.saturating_sub(LONGEST_WAIT))
        {
            self.give_up(sample);
        }
        if self.waiting.has_ebbed() {
            trim_allocator();
        }
        self.release_unnamed(Release::Ended);
        if self.files.tables.bytes() > self.table_limit {
            self.interner.stacks.report_use(&self.files);
            let evicted = self.files.evict(self.table_limit, now);
            self.stats.tables_evicted += evicted.len() as u64;
            // Only after this can the kernel walker no longer find them, so that they may be freed.
            self.processes.withdraw_evicted();
            drop(evicted);
        }
        self.processes.publish(&self.files);
        self.pass_news(now);
        self.processes.expire(now);
        self.processes.review_mounts(now, &mut self.files);
        self.files.end_round(now);
    }

    /// Names all generated code from what its processes have written, reading for at most `patience`.
    pub(crate) fn name_generated_code(&mut self, patience: Duration) {
        self.release_unnamed(Release::AllBy(Instant::now() + patience));
    }

    fn release_unnamed(&mut self, release: Release) {
        let Interner { stacks, names, .. } = &mut self.interner;
        self.unnamed
            .release(release, stacks, names, &mut self.finished);
    }

    /// Takes what the ids in the samples that have been given out stand for, and starts them anew.
    pub(crate) fn take_part(&mut self, now: u64) -> Part {
        let dropped = std::mem::take(&mut self.labels.dropped);
        if dropped > 0 {
            self.interner.names.note(&format!(
                "{dropped} samples have lost their labels, for there were too many different ones; raise --memory-limit"
            ));
        }
        self.interner.stacks.report_use(&self.files);
        let next = self.interner.successor();
        let ended = std::mem::replace(&mut self.interner, next);
        let mut part = Part {
            threads: self.processes.take_sampled_threads(now),
            stacks: ended.stacks.stacks,
            label_sets: self.labels.take(),
            locations: ended.stacks.locations,
            names: ended.names.by_id(),
            files: self.files.share_sampled(),
            heap: None,
            notes: ended.names.notes.iter().cloned().collect(),
        };
        self.carry_over_waiting(&part);
        self.carry_over_heap(&mut part);
        part
    }

    /// The samples that still wait belong to the next part, so they get ids of that.
    fn carry_over_waiting(&mut self, ended: &Part) {
        let mut threads: FxHashMap<ThreadId, ThreadId> = FxHashMap::default();
        for sample in self.waiting.iter_mut() {
            let thread = match sample {
                Stalled::Walk(walk) => &mut walk.header.thread,
                Stalled::CrossCheck(_) => continue,
                Stalled::Intern(mixed) => {
                    for replacement in &mut mixed.runtime_frames.replacements {
                        let name = ended.names[replacement.by.0 as usize].clone();
                        replacement.by = self.interner.names.intern(name.code, name.lines);
                    }
                    &mut mixed.header.thread
                }
            };
            *thread = *threads.entry(*thread).or_insert_with_key(|old| {
                self.processes
                    .add_sampled_thread(ended.threads[old.0 as usize].clone())
            });
        }
    }
}
