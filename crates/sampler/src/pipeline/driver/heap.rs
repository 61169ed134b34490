//! What the pipeline does for a profile of the heap, besides taking the stacks of its samples.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::layout::{HEAP_FREED, HeapEvent, ORIGIN_PRELOAD};
use unspool_linux::heap::layout::{MESSAGE_STARTED, Message};
use unspool_linux::perf::Task;
use unspool_linux::procfs;
use unspool_linux::trace::ThreadRegisters;
use unspool_profile::{FrameId, StackId, ThreadId};
use unspool_unwind::{Cut, Registers, RuntimeAddress};

use super::{Part, Pipeline};
use crate::events::raw::{Cause, KernelFrames, RawSample, UserStack};
use crate::files::{FileId, SampledFile};
use crate::heap::ANY_PROCESS;
use crate::pipeline::stacks::Location;
use crate::waits::copy_waiting_stack;

/// When this many events are queued behind a stack that waits, it waits no longer.
const MAX_QUEUED: usize = 1 << 20;

impl Pipeline {
    /// Passes on what has become of the processes, as of `time`.
    pub(crate) fn pass_news(&mut self, time: u64) {
        if let (Some(heap), Some(news)) = (&mut self.heap, &mut self.processes.news) {
            for news in news.drain(..) {
                heap.tell(news, time);
            }
        }
    }

    pub(crate) fn take_release(&mut self, event: HeapEvent) {
        if let Some(heap) = &mut self.heap {
            heap.release(event);
        }
    }

    /// Takes a report that the preloaded library has made without the kernel walker.
    pub(super) fn take_message(&mut self, message: &Message) {
        if message.what == MESSAGE_STARTED {
            return;
        }
        let mut event = HeapEvent {
            pid: message.pid,
            time: message.time,
            what: message.what as u32,
            origin: ORIGIN_PRELOAD,
            address: message.address,
            size: message.size,
            weight: message.weight,
            ..HeapEvent::default()
        };
        let own_ids = Task {
            pid: message.pid,
            tid: message.tid,
        };
        let is_known = self.processes.is_live(own_ids);
        if event.what >= HEAP_FREED {
            // Its thread has not waited, so it may be too late to ask `/proc` whose ids those are.
            if !is_known {
                event.pid = ANY_PROCESS;
            }
            return self.take_release(event);
        }
        let task = if is_known {
            Some(own_ids)
        } else {
            self.in_other_namespace(own_ids)
        };
        let Some(task) = task else {
            if let Some(heap) = &mut self.heap {
                heap.unplaced += 1;
            }
            return;
        };
        event.pid = task.pid;
        let registers = ThreadRegisters {
            pc: RuntimeAddress(message.pc),
            general: Registers::all(message.registers),
            thread_pointer: Some(message.thread_pointer),
            shadow: None,
        };
        let user_stack =
            match copy_waiting_stack(task, registers, &self.processes.runtimes_of(task.pid)) {
                Ok(copy) => UserStack::Copied(copy.into()),
                Err(_) => UserStack::cut(Cut::StackNotCopied),
            };
        self.take_sample(RawSample {
            time: message.time,
            task,
            cause: Cause::Allocation(event),
            kernel_frames: KernelFrames::Addresses([][..].into()),
            user_stack,
        });
    }

    /// The one thread that has these ids in its own pid namespace.
    fn in_other_namespace(&self, own: Task) -> Option<Task> {
        let own_id = |task: &Task, key| procfs::status_numbers(task.tid, key).pop();
        let has_ids = |task: &Task| {
            own_id(task, "NSpid") == Some(own.tid) && own_id(task, "NStgid") == Some(own.pid)
        };
        let mut found = self.processes.live_tasks().filter(has_ids);
        found.next().filter(|_| found.next().is_none())
    }

    /// Counts the allocations whose stacks have been given out.
    pub(super) fn settle_heap(&mut self) {
        if self
            .heap
            .as_mut()
            .is_some_and(|heap| heap.settle() > MAX_QUEUED)
        {
            self.give_up_waiting();
            self.name_generated_code(Duration::ZERO);
        }
    }

    /// Whether the preloaded library had better wait before it reports more. A process that has just
    /// begun does, until its runtime has been recognised and its own probes are attached.
    pub(crate) fn is_behind(&self) -> bool {
        self.files.is_opening()
            || self.waiting.is_half_full()
            || self.heap.as_ref().is_some_and(|heap| heap.is_probing())
    }

    /// Ends the heap's part. The stacks of the blocks that are live are made again in the next.
    pub(super) fn carry_over_heap(&mut self, ended: &mut Part) {
        let Some(heap) = &mut self.heap else { return };
        let mut threads: FxHashMap<ThreadId, ThreadId> = FxHashMap::default();
        let mut stacks: FxHashMap<StackId, StackId> = FxHashMap::default();
        let mut frames: Vec<Option<FrameId>> = vec![None; ended.locations.len()];
        let mut kept_files: BTreeMap<FileId, SampledFile> = BTreeMap::new();
        // A library may have been unloaded long after it allocated.
        for (id, file) in std::mem::take(&mut self.files_of_live_blocks) {
            ended.files.entry(id).or_insert(file);
        }
        let interner = &mut self.interner;
        let totals = heap.take(|thread, stack| {
            *thread = *threads
                .entry(*thread)
                .or_insert_with_key(|old| self.processes.carry_thread(&ended.threads[old.index()]));
            *stack = *stacks.entry(*stack).or_insert_with_key(|old| {
                let mut stack = ended.stacks[old.index()].clone();
                for frame in &mut stack.frames {
                    let mut location = ended.locations[frame.index()];
                    *frame = *frames[frame.index()].get_or_insert_with(|| {
                        match &mut location {
                            Location::Named(id) => {
                                let name = ended.names[id.0 as usize].clone();
                                *id = interner.names.intern(name.code, name.lines);
                            }
                            Location::File(id, _) => {
                                kept_files
                                    .extend(ended.files.get(id).map(|file| (*id, file.clone())));
                            }
                            Location::Anonymous(_) | Location::Kernel(_) => {}
                        }
                        interner.stacks.frame_id(location)
                    });
                }
                interner.stacks.stack_id(stack)
            });
        });
        self.files_of_live_blocks = kept_files;
        ended.heap = Some(totals);
    }
}
