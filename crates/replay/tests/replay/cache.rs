//! The kernel walker's fast path: its cache of rules, and its window on the stack.

use unspool_replay::{Entry, Machine, StubKernel, assert_same};
use unspool_unwind::Architecture;

use crate::support::{Case, FRAMES, on_both_machines, recording};

on_both_machines!(
    a_familiar_stack_takes_one_read_and_no_table,
    each_cpu_has_a_cache_of_its_own,
    stacks_stay_exact_while_the_cache_is_overwritten,
);

/// The walker looks into the arena once for the process itself, and again for each rule.
const LOOKUPS_WITHOUT_A_TABLE: u64 = 1;

fn a_familiar_stack_takes_one_read_and_no_table<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _published = case.kernel.publish();
    let cold = case.kernel.run(Entry::UserMode);
    assert!(cold.arena_lookups > case.snapshot.true_frames.len() as u64);

    let warm = case.kernel.run(Entry::UserMode);
    assert_eq!(warm.arena_lookups, LOOKUPS_WITHOUT_A_TABLE);
    assert_eq!(warm.user_reads, 1);
    case.assert_walked(&warm.sample.unwrap());
}

fn each_cpu_has_a_cache_of_its_own<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _published = case.kernel.publish();
    let first = case.kernel.run(Entry::UserMode);
    case.kernel.task.cpu = 3;
    let second = case.kernel.run(Entry::UserMode);
    assert_eq!(second.arena_lookups, first.arena_lookups);
    assert_eq!(second.sample.unwrap().header.cpu, 3);
}

/// Each publication has entries of its own, and these make several times the 4,096 that fit.
fn stacks_stay_exact_while_the_cache_is_overwritten<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, FRAMES);
    let process = &recording.process;
    let mut kernel = StubKernel::<A>::new(process);
    let mut frames = 0;
    for snapshots in recording.snapshots.chunks(2).cycle() {
        let _published = kernel.publish();
        for snapshot in snapshots {
            kernel.load(snapshot);
            let stack = kernel.sample().stack();
            assert_same(process, "the kernel walker", &stack, &snapshot.true_stack());
        }
        frames += snapshots[0].true_frames.len();
        if frames > 3 * 4096 {
            break;
        }
    }
}
