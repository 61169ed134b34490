//! Rules for generated code that publishes none, deduced from its instructions, and whether the
//! process has shown that frame pointers would do as well. Only those can be followed in the
//! kernel.

use rustc_hash::FxHashMap;
use unspool_unwind::Frame;
use unspool_unwind_build::Deduction;

use unspool_linux::perf;
use unspool_linux::process_memory::ProcessMemory;

/// Past this many frames, all are forgotten.
const MAX_KNOWN: usize = 1 << 14;

/// Code is taken to be the same while this many bytes from a frame's address are.
const COMPARED_BYTES: usize = 64;

/// After this many steps where the frame pointer was right, and none where it was not, the kernel
/// walker follows it.
const STEPS_TO_TRUST: u32 = 256;

#[derive(Default)]
pub(crate) struct Deductions {
    known: FxHashMap<Frame, Known>,
    right_steps: u32,
    has_misled: bool,
}

struct Known {
    deduction: Deduction,
    code: Vec<u8>,
    read_at: u64,
}

impl Deductions {
    /// A child runs its parent's code, but may come to have other code at the same addresses.
    pub(crate) fn fork(&self) -> Self {
        Self {
            known: FxHashMap::default(),
            ..*self
        }
    }

    /// What the code shows of a frame in a sample from `time`. Once the process is gone, it is what
    /// was last seen.
    pub(crate) fn of(
        &mut self,
        frame: Frame,
        time: u64,
        memory: Option<&ProcessMemory>,
    ) -> Deduction {
        let known = self.known.get_mut(&frame);
        let last_seen = known
            .as_ref()
            .map_or(Deduction::Nothing, |known| known.deduction);
        if known.as_ref().is_some_and(|known| time <= known.read_at) {
            return last_seen;
        }
        let read_at = perf::now();
        let Some(memory) = memory else {
            return last_seen;
        };
        let Some(code) = memory.up_to(frame.pc().0, COMPARED_BYTES) else {
            return last_seen;
        };
        if let Some(known) = known.filter(|known| known.code == code) {
            known.read_at = read_at;
            return last_seen;
        }
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        let deduction = Deduction::of(frame, |address, length| memory.up_to(address, length));
        self.known.insert(
            frame,
            Known {
                deduction,
                code,
                read_at,
            },
        );
        deduction
    }

    pub(crate) fn note_frame_pointer_was_right(&mut self) {
        self.right_steps = self.right_steps.saturating_add(1);
    }

    pub(crate) fn note_frame_pointer_is_not_enough(&mut self) {
        self.has_misled = true;
    }

    pub(crate) fn trusts_frame_pointers(&self) -> bool {
        !self.has_misled && self.right_steps >= STEPS_TO_TRUST
    }
}
