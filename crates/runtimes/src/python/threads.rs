//! Finds the thread states whose frames a waiting thread runs. Twin of
//! `bpf/runtimes/python/threads.h`.

use std::iter::successors;

use bytemuck::Pod;
use unspool_unwind::MAX_FRAMES;

use super::layout::{
    Config, PYTHON_ABSENT, PYTHON_ENTRY_FRAMES, PYTHON_OUTERMOST, PYTHON_OWNED_BY_LOOP,
};
use crate::memory::{TargetMemory, field, is_id_of_thread};

const MAX_THREADS: usize = 4096;
/// How much of a stack is searched for a pointer to a frame.
const SEARCHED_BYTES: usize = 128 << 10;

/// A thread state that has frames.
pub(super) struct State {
    /// The innermost.
    pub(super) frame: u64,
    /// In 3.11 and 3.12, the `_PyCFrame` that leads to it.
    pub(super) c_frame: u64,
    /// Where on the stack it runs, or [`PYTHON_OUTERMOST`]. `None` if the process has one interpreter.
    pub(super) place: Option<u64>,
}

/// A thread that is waiting.
pub(super) struct Thread<'a> {
    pub(super) python: &'a Config,
    pub(super) memory: &'a dyn TargetMemory,
    pub(super) thread_pointer: u64,
    pub(super) stack_pointer: u64,
}

impl Thread<'_> {
    pub(super) fn states(&self) -> Vec<State> {
        let python = self.python;
        let interpreters = self.list(
            self.memory.pointer(python.interpreters),
            python.interpreter_next,
            MAX_THREADS,
        );
        let mut states = Vec::new();
        let mut budget = MAX_THREADS;
        // Both kinds of list have the newest first, so the main interpreter is last.
        for &interpreter in &interpreters {
            let is_main = Some(&interpreter) == interpreters.last();
            let threads = self.list(
                self.pointer(interpreter, python.interpreter_threads),
                python.thread_next,
                budget,
            );
            budget -= threads.len();
            for &thread in &threads {
                // The state that comes with a sub-interpreter has the id of the thread that made
                // it, whichever runs it.
                let may_be_lent = !is_main && Some(&thread) == threads.last();
                if !may_be_lent && !self.has_own_id(thread) {
                    continue;
                }
                let Some(state) = self.innermost_frame(thread) else {
                    continue;
                };
                if interpreters.len() == 1 {
                    return vec![state];
                }
                let place = if may_be_lent {
                    self.place_on_own_stack(&state)
                } else {
                    Some(PYTHON_OUTERMOST)
                };
                if place.is_some() {
                    states.push(State { place, ..state });
                }
            }
        }
        states
    }

    /// Every thread state of every interpreter.
    pub(super) fn all_states(&self) -> Vec<u64> {
        let python = self.python;
        let newest = self.memory.pointer(python.interpreters);
        let mut states = Vec::new();
        for interpreter in self.list(newest, python.interpreter_next, MAX_THREADS) {
            let first = self.pointer(interpreter, python.interpreter_threads);
            states.extend(self.list(first, python.thread_next, MAX_THREADS - states.len()));
        }
        states
    }

    /// The thread pointer, where that is not known, of a thread that runs Python. A thread's id lies
    /// just above its stack, and the main thread's stack is above them all.
    pub(super) fn find_thread_pointer(&self) -> Option<u64> {
        let states = self.all_states().into_iter();
        let ids: Vec<u64> = states
            .filter_map(|state| self.pointer(state, self.python.thread_id))
            .collect();
        let above = ids.iter().filter(|&&id| id > self.stack_pointer).min();
        above.or(ids.last()).copied()
    }

    /// The last of a thread state's frames that runs Python code.
    pub(super) fn outermost_frame(&self, state: u64) -> Option<u64> {
        let innermost = self.innermost_frame(state)?.frame;
        let frames = self.list(Some(innermost), self.python.frame_previous, MAX_FRAMES);
        frames.into_iter().rfind(|&frame| {
            let owner = self.number::<u8>(frame, self.python.frame_mark);
            self.python.style != PYTHON_ENTRY_FRAMES || owner < Some(PYTHON_OWNED_BY_LOOP)
        })
    }

    /// The field at `offset` in the structure at `base`.
    pub(super) fn number<T: Pod>(&self, base: u64, offset: u16) -> Option<T> {
        self.memory.get(base.wrapping_add(offset.into()))
    }

    /// The same for a pointer, unless it is null.
    pub(super) fn pointer(&self, base: u64, offset: u16) -> Option<u64> {
        self.memory.pointer(base.wrapping_add(offset.into()))
    }

    /// The first `limit` members of a list whose links are at the offset `next`.
    fn list(&self, first: Option<u64>, next: u16, limit: usize) -> Vec<u64> {
        successors(first, |&item| self.pointer(item, next))
            .take(limit)
            .collect()
    }

    fn has_own_id(&self, thread: u64) -> bool {
        let id = self.pointer(thread, self.python.thread_id);
        id.is_some_and(|id| is_id_of_thread(id, self.thread_pointer))
    }

    fn innermost_frame(&self, thread: u64) -> Option<State> {
        let c_frame = self.pointer(thread, self.python.thread_frame)?;
        let frame = match self.python.c_frame_frame {
            PYTHON_ABSENT => c_frame,
            offset => self.pointer(c_frame, offset)?,
        };
        Some(State {
            frame,
            c_frame,
            place: None,
        })
    }

    /// `None` if another thread runs the state.
    fn place_on_own_stack(&self, state: &State) -> Option<u64> {
        let python = self.python;
        let place = if python.c_frame_frame != PYTHON_ABSENT {
            state.c_frame
        } else if python.style == PYTHON_ENTRY_FRAMES {
            let frames = successors(Some(state.frame), |&frame| {
                self.pointer(frame, python.frame_previous)
            });
            frames.take(MAX_FRAMES).find(|&frame| {
                let owner = self.number::<u8>(frame, python.frame_mark);
                owner.is_some_and(|owner| owner >= PYTHON_OWNED_BY_LOOP)
            })?
        } else {
            // Nothing leads from the frame to the stack, but the loop's caller keeps a pointer to
            // the frame.
            let stack = self.memory.up_to(self.stack_pointer, SEARCHED_BYTES)?;
            let offset = (0..stack.len() as u64)
                .step_by(8)
                .find(|&at| field(&stack, at) == Some(state.frame))?;
            self.stack_pointer + offset
        };
        // A thread's stack ends at its thread pointer. The main thread's lies above that, and above
        // all other memory.
        let top = if self.thread_pointer > self.stack_pointer {
            self.thread_pointer
        } else {
            u64::MAX
        };
        (self.stack_pointer..top).contains(&place).then_some(place)
    }
}
