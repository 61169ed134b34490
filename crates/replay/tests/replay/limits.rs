//! The walks that take the most of the kernel walker's loops, of its arena and of its ring.

use unspool_linux::bpf::SLAB_BYTES;
use unspool_replay::{Comparison, Config, Entry, Machine, Mapping, Process, Snapshot, StubKernel};
use unspool_unwind::{Architecture, Cut, Rule};

use crate::made_up::{address_in, frame_ending, process_with_functions, thread_at};
use crate::support::{FRAMES, on_both_machines, recording};

on_both_machines!(
    the_slowest_frames_are_still_walked_up_to_the_limit,
    a_sample_that_the_ring_cannot_hold_counts_as_lost,
    a_table_is_found_among_many_mappings_and_several_slabs,
);

struct Chain {
    process: Process,
    snapshot: Snapshot,
}

/// A stack of `depth` frames of one size, each in a function of its own.
fn chain(machine: Machine, depth: u64, frame_bytes: i32) -> Chain {
    const SP: u64 = 0x7000_0000;
    let mut rules = vec![frame_ending(machine, machine.abi().sp, frame_bytes); depth as usize - 1];
    rules.push(Rule::Root);
    let mut snapshot = thread_at(machine, SP, depth);
    for caller in 1..depth {
        let callee_end = SP + caller * frame_bytes as u64;
        snapshot
            .memory
            .write_word(callee_end - 8, address_in(caller));
    }
    Chain {
        process: process_with_functions(machine, &rules),
        snapshot,
    }
}

/// For each of these frames, the walker must both look a rule up and move its window.
fn the_slowest_frames_are_still_walked_up_to_the_limit<A: Architecture>() {
    let whole = chain(Machine::of::<A>(), 1024, 2560);
    let stack = Comparison::<A>::new(&whole.process).agreed_stack(&whole.snapshot);
    assert_eq!(stack, whole.snapshot.true_stack());

    let cut = chain(Machine::of::<A>(), 1025, 2560);
    let stack = Comparison::<A>::new(&cut.process).agreed_stack(&cut.snapshot);
    assert_eq!(stack, cut.snapshot.true_stack_cut(1024, Cut::TooDeep));
}

fn a_sample_that_the_ring_cannot_hold_counts_as_lost<A: Architecture>() {
    let machine = Machine::of::<A>();
    let deep = chain(machine, 1024, 32);
    let mut config = Config::new(machine);
    // The frames alone take as much.
    config.ring_bytes = 8 << 10;
    let mut kernel = StubKernel::<A>::with_config(&deep.process, &config);
    let _published = kernel.publish();
    kernel.load(&deep.snapshot);
    // A probe's sample does not go to the CPU's own queue.
    let run = kernel.run(Entry::Probe);
    assert!(run.sample.is_none());
    assert_eq!(run.lost, 1);

    // The frames of the lost sample are not left out of the next.
    if machine == Machine::X86_64 {
        assert_eq!(kernel.sample().stack(), deep.snapshot.true_stack());
    }

    // This one is taken in the root's own function.
    let mut shallow = deep.snapshot;
    shallow.state.pc = address_in(1023);
    kernel.load(&shallow);
    let run = kernel.run(Entry::UserMode);
    assert_eq!(run.sample.unwrap().user_frames.len(), 1);
    assert_eq!(run.lost, 1);
}

fn a_table_is_found_among_many_mappings_and_several_slabs<A: Architecture>() {
    let recording = recording(Machine::of::<A>(), FRAMES);
    let mut process = recording.process.clone();
    let libc = process.mappings.last().unwrap().clone();
    let length = libc.addresses.end - libc.addresses.start;
    let copy_at = |start| Mapping {
        addresses: start..start + length,
        ..libc.clone()
    };
    // Tables are placed in address order, so those of the lower copies fill the first slab.
    let table_bytes = libc.file.as_ref().unwrap().table.bytes();
    for index in 1..=(SLAB_BYTES / table_bytes + 1) as u64 {
        process.mappings.push(copy_at(index * length));
        process
            .mappings
            .push(copy_at(libc.addresses.start + index * length));
    }
    process
        .mappings
        .sort_by_key(|mapping| mapping.addresses.start);

    let mut comparison = Comparison::<A>::new(&process);
    for snapshot in recording.in_function("variable_size") {
        comparison.assert_true(snapshot);
    }
}
