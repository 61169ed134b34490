//! The instructions at the frames in a process's generated code, as they were last read.
//! `unspool-unwind-build` says what they mean.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::layout::LEAF_CODE_BYTES;
use unspool_linux::perf;
use unspool_unwind::Frame;
use unspool_unwind_build::{Deduction, Unframed};

use crate::memory::TargetMemory;

/// Past this many frames, all are forgotten.
const MAX_KNOWN: usize = 1 << 14;

pub(super) struct Instructions {
    memory: Rc<dyn TargetMemory>,
    known: FxHashMap<Frame, Known>,
}

struct Known {
    /// From the frame's pc on, as much as the kernel walker sends of a leaf. The frame's function is
    /// taken to be the same while these are.
    code: Vec<u8>,
    read_at: u64,
    /// `None` until it is needed.
    deduction: Option<Deduction>,
}

impl Instructions {
    pub(super) fn new(memory: Rc<dyn TargetMemory>) -> Self {
        Self {
            memory,
            known: FxHashMap::default(),
        }
    }

    /// Whether an interrupted frame, in a sample from `time`, lacks a frame pointer of its own.
    pub(super) fn unframed(&mut self, frame: Frame, time: u64) -> Option<Unframed> {
        // Without the right to read code, we go without this check rather than cut every stack.
        if self.memory.is_forbidden() {
            return None;
        }
        self.read(frame, time);
        match self.known.get(&frame) {
            Some(known) => Unframed::of(&known.code),
            None => Some(Unframed::LOST),
        }
    }

    /// What the instructions that a frame has yet to run show of it, in a sample from `time`.
    pub(super) fn deduce(&mut self, frame: Frame, time: u64) -> Deduction {
        self.read(frame, time);
        let Some(known) = self.known.get_mut(&frame) else {
            return Deduction::Nothing;
        };
        let read = |address, length| self.memory.up_to(address, length);
        *known
            .deduction
            .get_or_insert_with(|| Deduction::of(frame, read))
    }

    /// Reads the code at `frame`, unless that has been done since `time`. Once the process is gone,
    /// what was last seen stays.
    fn read(&mut self, frame: Frame, time: u64) {
        let known = self.known.get_mut(&frame);
        if known.as_ref().is_some_and(|known| time <= known.read_at) {
            return;
        }
        let read_at = perf::now();
        let Some(code) = self.memory.up_to(frame.pc().0, LEAF_CODE_BYTES) else {
            return;
        };
        if let Some(known) = known
            && known.code == code
        {
            known.read_at = read_at;
            return;
        }
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        let known = Known {
            code,
            read_at,
            deduction: None,
        };
        self.known.insert(frame, known);
    }
}
