//! The kernel walker's fast path: its cache of rules, and its window on the stack.

use unspool_linux::bpf::layout;
use unspool_replay::{
    Entry, Machine, PAGE_BYTES, Process, Snapshot, StubKernel, TableState, assert_same,
};
use unspool_unwind::{Architecture, End, Rule};

use crate::made_up::{CODE, address_in, frame_ending, process_with_functions, thread_at};
use crate::support::{Case, FRAMES, on_both_machines, recording};

on_both_machines!(
    a_familiar_stack_takes_one_read_and_no_table,
    each_cpu_has_a_cache_of_its_own,
    stacks_stay_exact_while_the_cache_is_overwritten,
    another_run_of_a_program_finds_its_rules_cached_wherever_it_is_loaded,
    code_whose_keys_fall_in_the_same_set_keeps_its_own_rules,
    a_rule_read_from_a_freed_publication_is_not_cached,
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

/// Each publication is given entries of its own, and these make several times the 8,192 that fit.
fn stacks_stay_exact_while_the_cache_is_overwritten<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, FRAMES);
    let process = &recording.process;
    let mut kernel = StubKernel::<A>::new(process);
    let mut frames = 0;
    for snapshots in recording.snapshots.chunks(2).cycle() {
        let mut mappings = kernel.mappings(|_| TableState::Loaded);
        for mapping in &mut mappings {
            *mapping = mapping.with_own_keys();
        }
        let _published = kernel.publish_with(kernel.header(), &mappings);
        for snapshot in snapshots {
            kernel.load(snapshot);
            let stack = kernel.sample().stack();
            assert_same(process, "the kernel walker", &stack, &snapshot.true_stack());
        }
        frames += snapshots[0].true_frames.len();
        if frames > 3 * 8192 {
            break;
        }
    }
}

const SP: u64 = 0x7000_0000;
const ELSEWHERE: u64 = 0x1234_5000;

/// A process with two files. The one at [`CODE`] has a function with a frame of 32 bytes and then a
/// root, and the other has two roots. The thread is in that function, which the root has called.
fn two_files(machine: Machine) -> (Process, Snapshot) {
    let framed = frame_ending(machine, machine.abi().sp, 32);
    let mut process = process_with_functions(machine, &[framed, Rule::Root]);
    let mut other = process_with_functions(machine, &[Rule::Root; 2]).mappings;
    other[0].addresses = ELSEWHERE..ELSEWHERE + PAGE_BYTES;
    process.mappings.extend(other);
    let mut snapshot = thread_at(machine, SP, 2);
    snapshot.memory.write_word(SP + 24, address_in(1));
    (process, snapshot)
}

fn another_run_of_a_program_finds_its_rules_cached_wherever_it_is_loaded<A: Architecture>() {
    let (process, mut snapshot) = two_files(Machine::of::<A>());
    let mut kernel = StubKernel::<A>::new(&process);
    let _first = kernel.publish();
    kernel.load(&snapshot);
    kernel.sample();

    let shift = 0x77_7000;
    let mut moved = kernel.mappings(|_| TableState::Loaded)[0];
    moved.start += shift;
    moved.origin += shift;
    kernel.task.pid += 1;
    let _second = kernel.publish_with(kernel.header(), &[moved]);
    snapshot.state.pc += shift;
    snapshot.memory.write_word(SP + 24, address_in(1) + shift);
    kernel.load(&snapshot);
    let run = kernel.run(Entry::UserMode);
    // The one more is for the search of the mappings.
    assert_eq!(run.arena_lookups, LOOKUPS_WITHOUT_A_TABLE + 1);
    let stack = run.sample.unwrap().stack();
    assert_eq!((stack.frames.len(), stack.end), (2, End::Root));
}

fn code_whose_keys_fall_in_the_same_set_keeps_its_own_rules<A: Architecture>() {
    let (process, snapshot) = two_files(Machine::of::<A>());
    let mut in_other = snapshot.clone();
    in_other.state.pc += ELSEWHERE - CODE;
    let mut kernel = StubKernel::<A>::new(&process);
    for bit in 19..64 {
        let mut mappings = kernel.mappings(|_| TableState::Loaded);
        mappings[0] = mappings[0].with_own_keys();
        mappings[1].key = mappings[0].key ^ 1 << bit;
        let _published = kernel.publish_with(kernel.header(), &mappings);
        for (thread, frames) in [(&snapshot, 2), (&in_other, 1), (&snapshot, 2)] {
            kernel.load(thread);
            assert_eq!(kernel.sample().user_frames.len(), frames, "bit {bit}");
        }
        kernel.reset_cpu();
    }
}

fn a_rule_read_from_a_freed_publication_is_not_cached<A: Architecture>() {
    let (process, snapshot) = two_files(Machine::of::<A>());
    let mut kernel = StubKernel::<A>::new(&process);
    kernel.load(&snapshot);
    // While a publication's memory is being reused, a walk can read half of one mapping and half of
    // another.
    let mappings = kernel.mappings(|_| TableState::Loaded);
    let torn = layout::Mapping {
        pages: mappings[1].pages,
        rules: mappings[1].rules,
        rule_count: mappings[1].rule_count,
        ..mappings[0]
    };
    let freed = kernel.publish_with(kernel.header(), &[torn]);
    kernel.run_paused(Entry::UserMode, || drop(freed));

    let _published = kernel.publish();
    assert_eq!(kernel.sample().stack(), snapshot.true_stack());
}
