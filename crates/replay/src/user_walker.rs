//! Runs the user walker: on a snapshot, or on what the kernel walker has handed off.

use unspool_linux::bpf::Outcome;
use unspool_unwind::{Architecture, Cut, End, Memory, RegisterSet, Rule, RuntimeAddress};
use unspool_unwind_build::GrowingWalk;

use crate::kernel::Sample;
use crate::snapshot::{Process, Snapshot, Stack};

/// The user walker's stack, from the snapshot's own registers and memory.
pub fn walk<A: Architecture>(process: &Process, snapshot: &Snapshot) -> Stack {
    walk_with::<A>(process, snapshot, |_| Rule::Missing)
}

/// Like [`walk`], but `in_generated_code` gives the rule for the walk's last frame where no file
/// holds that, as a language runtime does.
pub fn walk_with<A: Architecture>(
    process: &Process,
    snapshot: &Snapshot,
    in_generated_code: impl FnMut(&GrowingWalk<A>) -> Rule,
) -> Stack {
    let walk = start(process, snapshot);
    walk_on(process, walk, &snapshot.memory, in_generated_code)
}

/// The registers that the user walker recovers for the frame at `index`, which it must reach.
pub(crate) fn registers_at<A: Architecture>(
    process: &Process,
    snapshot: &Snapshot,
    index: usize,
) -> RegisterSet<A> {
    let mut walk = start(process, snapshot);
    for callee in 0..index {
        let rule = process.rule_of(walk.frames[callee]).unwrap();
        walk.step(&rule, &snapshot.memory).unwrap();
    }
    walk.registers
}

/// The stack of a sample that was handed off, from nothing but its records and the tables.
pub fn finish<A: Architecture>(process: &Process, sample: &Sample<A>) -> Stack {
    finish_with(process, sample, |_| Rule::Missing)
}

/// Is to [`finish`] what [`walk_with`] is to [`walk`].
pub fn finish_with<A: Architecture>(
    process: &Process,
    sample: &Sample<A>,
    in_generated_code: impl FnMut(&GrowingWalk<A>) -> Rule,
) -> Stack {
    assert!(
        matches!(sample.outcome, Outcome::HandedOff),
        "the kernel walker has not handed off"
    );
    let hand_off = sample.hand_off.as_ref().expect("no registers were sent");
    let mut walk = GrowingWalk {
        frames: sample.user_frames.clone(),
        stack_pointers: Vec::new(),
        registers: hand_off.registers,
    };
    // The decoder gives the mask of the machine that it runs on.
    walk.registers.code_mask = process.machine.code_mask();
    walk_on(process, walk, &hand_off.stack, in_generated_code)
}

fn start<A: Architecture>(process: &Process, snapshot: &Snapshot) -> GrowingWalk<A> {
    let mut values = A::Values::default();
    values.as_mut().copy_from_slice(&snapshot.state.registers);
    let mut registers = RegisterSet::all(values);
    registers.code_mask = process.machine.code_mask();
    registers.vector_granules = process.machine.vector_bytes() / 8;
    GrowingWalk::new(RuntimeAddress(snapshot.state.pc), registers)
}

fn walk_on<A: Architecture>(
    process: &Process,
    mut walk: GrowingWalk<A>,
    memory: &impl Memory,
    mut in_generated_code: impl FnMut(&GrowingWalk<A>) -> Rule,
) -> Stack {
    let end = loop {
        let frame = *walk.frames.last().unwrap();
        let rule = match process.mapping_at(frame.lookup_address()) {
            None => break End::Cut(Cut::UnknownMapping),
            Some(mapping) if mapping.file.is_none() => in_generated_code(&walk),
            Some(mapping) => mapping.rule_of(frame),
        };
        if let Err(end) = walk.step(&rule, memory) {
            break end;
        }
    };
    Stack {
        frames: walk.frames,
        end,
    }
}
