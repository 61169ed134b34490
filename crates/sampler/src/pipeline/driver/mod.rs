//! Takes notices and samples in time order, and passes each sample through the stages.

mod heap;
mod notices;
mod rounds;

use std::collections::BTreeMap;

use unspool_linux::bpf::layout::ORIGIN_PRELOAD;
use unspool_linux::perf::Task;
use unspool_profile::{LabelSetId, LabelSets, Values};
use unspool_runtimes::Name;
use unspool_unwind::{Cut, End};

use super::cross_check::CrossCheck;
use super::intern::{IfNotReady, Interner};
use super::labels::{GIL_HOLDER_LABEL, GIL_HOLDER_TID_LABEL, SampleLabels};
use super::runtimes::runtimes;
use super::sample::{Crash, Header, InternedSample, MixedSample, Purpose, Sample, WalkedSample};
use super::stacks::{Location, Stack};
use super::unnamed::Unnamed;
use super::waiting::{Stalled, Waiting};
use super::walk::{Rules, Suspended, UserWalk, cut_at_once, walk};
use crate::events::raw::{Cause, RawSample, UserStack};
use crate::files::{Awaited, FileId, Files, SampledFile};
use crate::heap::{Heap, HeapTotals};
use crate::processes::{Processes, SampledThread};
use crate::stats::Stats;
use crate::waits::{Charge, SampleIds, Waits};

/// A sample waits for at most this many nanoseconds. A file system may never answer, and the agent's
/// recording never ends.
const LONGEST_WAIT: u64 = 60_000_000_000;

pub(crate) struct Pipeline {
    pub(crate) processes: Processes,
    pub(crate) files: Files,
    pub(crate) stats: Stats,
    /// `None` unless waits are being recorded.
    pub(crate) waits: Option<Waits>,
    /// `None` unless the heap is.
    pub(crate) heap: Option<Heap>,
    /// The stacks of allocations count in `stats`, since there are no others.
    pub(crate) counts_allocations: bool,
    /// How many values each sample has.
    pub(crate) measures: usize,
    /// Those of the stacks that the heap has brought along from the last part.
    files_of_live_blocks: BTreeMap<FileId, SampledFile>,
    /// When the user walker last had a sample of a process with a runtime.
    pub(crate) runtime_sampled_at: u64,
    /// The last one.
    pub(crate) crash: Option<Crash>,
    interner: Interner,
    labels: SampleLabels,
    waiting: Waiting,
    unnamed: Unnamed,
    finished: Vec<InternedSample>,
    /// The memory that tables may take.
    table_limit: usize,
}

/// What the ids in the samples of one part of a recording stand for.
pub(crate) struct Part {
    pub(crate) threads: Vec<SampledThread>,
    pub(crate) stacks: Vec<Stack>,
    pub(crate) label_sets: LabelSets,
    pub(crate) locations: Vec<Location>,
    pub(crate) names: Vec<Name>,
    pub(crate) files: BTreeMap<FileId, SampledFile>,
    pub(crate) heap: Option<HeapTotals>,
    pub(crate) notes: Vec<String>,
}

/// The path of a sample.
impl Pipeline {
    /// A quarter of `memory_limit` is for the samples that wait, and the rest for tables.
    pub(crate) fn new(
        processes: Processes,
        files: Files,
        waits: Option<Waits>,
        memory_limit: usize,
    ) -> Self {
        Self {
            processes,
            files,
            stats: Stats::default(),
            waits,
            heap: None,
            counts_allocations: false,
            measures: 1,
            files_of_live_blocks: BTreeMap::new(),
            runtime_sampled_at: 0,
            crash: None,
            interner: Interner::default(),
            labels: SampleLabels::new(memory_limit),
            waiting: Waiting::new(memory_limit / 4),
            unnamed: Unnamed::default(),
            finished: Vec::new(),
            table_limit: memory_limit / 4 * 3,
        }
    }

    /// Takes a sample, after every notice that came before it.
    pub(crate) fn take_sample(&mut self, sample: RawSample<'_>) {
        let RawSample {
            time,
            task,
            cause,
            kernel_frames,
            mut user_stack,
        } = sample;
        let Some(sampled) = self.processes.sampled(task, &mut self.files) else {
            return;
        };
        let Some(purpose) = self.purpose_of(cause, task, time) else {
            return;
        };
        let mut header = Header {
            time,
            thread: sampled.thread,
            tid: task.tid,
            purpose,
            is_dying: matches!(cause, Cause::Crash(_) | Cause::Dump { is_dying: true, .. }),
            kernel_frames,
            space: sampled.space,
            runtimes: sampled.runtimes,
        };
        if !self.prepare_mappings(&mut header, task, &user_stack) {
            self.finish_walked(cut_at_once(header, Vec::new(), Cut::UnknownMapping));
            return;
        }
        if let UserStack::Ended { walk, end, repeat } = &mut user_stack
            && let Some(leaf) = repeat.take()
            && let Some(check) = CrossCheck::new(&header, walk, *end, *leaf)
        {
            self.cross_check(check);
        }
        if let UserStack::Copied(copy) = &mut user_stack
            && !matches!(
                cause,
                Cause::StillWaiting | Cause::Dump { .. } | Cause::Allocation(_)
            )
            && header.runtimes.get().has_runtime()
        {
            let runtimes = header.runtimes.get();
            copy.readings = runtimes.read_running(task.tid, time, copy.registers.sp());
            self.runtime_sampled_at = time;
        }
        let outcome = walk(header, user_stack, &self.files);
        self.after_walk(outcome);
    }

    fn after_walk(&mut self, outcome: Result<WalkedSample<'_>, Suspended>) {
        match outcome {
            Ok(walked) => self.finish_walked(walked),
            Err(Suspended { mut walk, awaited }) => {
                walk.read_ahead(&self.files);
                self.interner
                    .check_early(&walk.header, &walk.walk.frames, &self.files);
                self.wait(awaited, walk.header.tid, Stalled::Walk(walk));
            }
        }
    }

    fn finish_walked(&mut self, walked: WalkedSample<'_>) {
        let mixed = runtimes(
            walked,
            &self.processes,
            &self.files,
            &mut self.interner.names,
        );
        self.finish_mixed(mixed, IfNotReady::Wait);
    }

    fn finish_mixed(&mut self, mut mixed: MixedSample<'_>, if_not_ready: IfNotReady) {
        match self.interner.intern(&mixed, &self.files, if_not_ready) {
            Ok(mut interned) => {
                interned.labels = self.labels_of(&mut mixed);
                self.count(&mixed, interned);
                self.hold_or_finish(&mixed.header, interned);
            }
            Err(awaited) => self.wait(
                awaited,
                mixed.header.tid,
                Stalled::Intern(mixed.into_owned().into()),
            ),
        }
    }

    fn labels_of(&mut self, mixed: &mut MixedSample<'_>) -> LabelSetId {
        let found = &mut mixed.runtime_frames;
        if let Some(own_tid) = found.gil_holder
            && let Some(holder) = self.processes.sibling(mixed.header.thread, own_tid)
            && holder.tid != mixed.header.tid
            && let Some(name) = self.processes.shown_name(holder)
        {
            found
                .labels
                .insert(GIL_HOLDER_LABEL.into(), name.to_string());
            found
                .labels
                .insert(GIL_HOLDER_TID_LABEL.into(), holder.tid.to_string());
        }
        match mixed.header.purpose {
            Purpose::Count { .. } | Purpose::Wait(_) => {
                self.labels.intern(std::mem::take(&mut found.labels))
            }
            Purpose::Waker(_) | Purpose::Crash(_) | Purpose::Allocation { .. } => LabelSetId::EMPTY,
        }
    }

    /// `None` for the stack of a wait that will not come, because the thread is exiting, and for
    /// that of an allocation that does not count.
    fn purpose_of(&mut self, cause: Cause, task: Task, time: u64) -> Option<Purpose> {
        match cause {
            Cause::Event { measure, value } => Some(Purpose::Count { measure, value }),
            Cause::Dump { number, .. } => Some(Purpose::Count {
                measure: 0,
                value: number,
            }),
            Cause::Waking(woken) => Some(Purpose::Waker(self.waits.as_mut()?.expect_waker(woken)?)),
            Cause::Crash(signal) => Some(Purpose::Crash(signal)),
            Cause::Allocation(event) => Some(Purpose::Allocation {
                ticket: self.heap.as_mut()?.expect(event)?,
                is_preloaded: event.origin == ORIGIN_PRELOAD,
            }),
            Cause::ContextSwitch if !self.processes.is_live(task) => None,
            Cause::ContextSwitch => Some(Purpose::Wait(self.waits.as_mut()?.expect_leaving(task))),
            Cause::StillWaiting => Some(Purpose::Wait(
                self.waits.as_mut()?.expect_stopped(task, time),
            )),
        }
    }

    /// Where the user walker is needed, something may be new, so this brings the sample's mappings up
    /// to date. False if they cannot be trusted.
    fn prepare_mappings(
        &mut self,
        header: &mut Header<'_>,
        task: Task,
        stack: &UserStack<'_>,
    ) -> bool {
        let leaf = match stack {
            UserStack::Absent | UserStack::Ended { .. } => return true,
            UserStack::HandedOff(walk, _) => walk.frames.first().map(|frame| frame.pc()),
            UserStack::Copied(copy) => Some(copy.pc),
            UserStack::Not64Bit(pc) => Some(*pc),
        };
        let Some(leaf) = leaf else { return false };
        let Some(space) =
            self.processes
                .mappings_for_walk(task, header.time, leaf, &mut self.files)
        else {
            return false;
        };
        header.space = space;
        if let UserStack::HandedOff(_, hand_off) = stack {
            self.processes.publish_later(task.pid, hand_off.stamp);
        }
        true
    }

    fn count(&mut self, mixed: &MixedSample<'_>, interned: InternedSample) {
        match interned.purpose {
            Purpose::Crash(_) | Purpose::Waker(_) => return,
            Purpose::Allocation { .. } if !self.counts_allocations => return,
            _ => {}
        }
        let stack = self.interner.stacks.get(interned.stack);
        match (&mixed.user, stack.end) {
            (Some(user), Some(end)) => self.stats.count(end, user.finished_by),
            _ => self.stats.count_without_user_stack(),
        }
        if stack.inferred {
            self.stats.inferred += 1;
        }
        if mixed.runtime_frames.is_unread {
            self.stats.interpreter_unread += 1;
        }
    }

    fn hold_or_finish(&mut self, header: &Header<'_>, sample: InternedSample) {
        if !header.runtimes.is_empty() {
            let runtimes = header.runtimes.get();
            if self.interner.stacks.has_unnamed_code(sample.stack)
                && let Some(log) = runtimes.follow_code_log(&mut self.processes.follower)
            {
                self.unnamed.hold(log, sample);
                return;
            }
        }
        self.finished.push(sample);
    }

    /// Passes the finished samples to `sink`.
    pub(crate) fn give_out(&mut self, mut sink: impl FnMut(Sample)) {
        for InternedSample {
            time,
            thread,
            purpose,
            stack,
            labels,
        } in self.finished.drain(..)
        {
            match (purpose, &mut self.waits) {
                (Purpose::Count { measure, value }, _) => {
                    let mut values = Values::zeros(self.measures);
                    values[measure] = value;
                    sink(Sample {
                        time,
                        thread,
                        stack,
                        labels,
                        values,
                        waker_stack: None,
                    });
                }
                (Purpose::Wait(ticket) | Purpose::Waker(ticket), Some(waits)) => {
                    waits.resolve(
                        ticket,
                        SampleIds {
                            thread,
                            stack,
                            labels,
                        },
                    );
                }
                (Purpose::Wait(_) | Purpose::Waker(_), None) => {}
                (Purpose::Allocation { ticket, .. }, _) => {
                    if let Some(heap) = &mut self.heap {
                        heap.resolve(ticket, thread, stack);
                    }
                }
                (Purpose::Crash(signal), _) => {
                    self.crash = Some(Crash {
                        signal,
                        thread,
                        stack,
                    });
                }
            }
        }
        self.settle_heap();
        let Some(waits) = &mut self.waits else { return };
        for Charge {
            ids,
            phase,
            span,
            waker_stack,
        } in waits.charges.drain(..)
        {
            sink(Sample {
                time: span.start,
                thread: ids.thread,
                stack: ids.stack,
                labels: self.labels.of_wait(ids.labels, phase),
                values: Values::one(span.length),
                waker_stack,
            });
        }
    }
}

/// Samples that wait.
impl Pipeline {
    /// Thread `tid` has the file that is awaited mapped.
    fn wait(&mut self, awaited: Awaited, tid: u32, sample: Stalled) {
        if let Awaited::Table(file) = awaited {
            self.files.request_table(file, tid);
        }
        self.waiting.add(awaited, sample);
        while let Some(excess) = self.waiting.take_excess() {
            self.give_up(excess);
        }
    }

    fn resume(&mut self, sample: Stalled) {
        match sample {
            Stalled::Walk(walk) => self.after_walk(UserWalk::resume(walk, &self.files)),
            Stalled::Intern(mixed) => self.finish_mixed(*mixed, IfNotReady::Wait),
            Stalled::CrossCheck(check) => self.cross_check(check),
        }
    }

    /// Finishes a sample with the frames that it has, and says in its stack why there are no more.
    fn give_up(&mut self, sample: Stalled) {
        let end = End::Cut(Cut::Overloaded);
        match sample {
            Stalled::Walk(walk) => {
                let mixed = runtimes(
                    walk.end_with(end, &self.files),
                    &self.processes,
                    &self.files,
                    &mut self.interner.names,
                );
                self.finish_mixed(mixed, IfNotReady::Cut);
            }
            Stalled::Intern(mixed) => self.finish_mixed(*mixed, IfNotReady::Cut),
            Stalled::CrossCheck(check) => self.judge(&check, end),
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Cuts every sample that still waits.
    pub(crate) fn give_up_waiting(&mut self) {
        for sample in self.waiting.take_all() {
            self.give_up(sample);
        }
    }

    fn cross_check(&mut self, mut check: CrossCheck) {
        match check.walk.run(&self.files, Rules::Kernels) {
            Ok(end) => self.judge(&check, end),
            Err(awaited) => self.wait(awaited, check.walk.header.tid, Stalled::CrossCheck(check)),
        }
    }

    fn judge(&mut self, check: &CrossCheck, end: End) {
        if let Some(difference) = check.judge(end, &mut self.stats) {
            self.interner.names.note(&difference);
        }
    }
}
