//! Code that has no rules is left by its frame pointer.

use unspool_linux::bpf::{MappingRules, Outcome, Publication, layout};
use unspool_replay::{Comparison, Entry, Machine, Process, Snapshot, StubKernel, TableState};
use unspool_unwind::{Architecture, Cut};

use crate::support::{on_both_machines, recording};

on_both_machines!(
    a_frame_pointer_leads_through_code_without_rules,
    a_frame_pointer_that_is_not_one_cuts_the_stack,
    a_leaf_without_rules_is_sent_with_its_code_and_its_stack,
    where_asked_a_frame_pointer_that_leads_nowhere_is_handed_off,
    watched_code_wakes_user_space_the_first_time_only,
);

const GENERATED: &str = "gcc -O2 -Wl,-z,now generated.c";

fn is_in_generated_code(process: &Process, snapshot: &Snapshot) -> bool {
    let mapping = process.mapping_at(snapshot.true_frames[0].pc());
    mapping.unwrap().file.is_none()
}

/// In a prologue or an epilogue, the frame pointer is the caller's.
fn has_own_frame_pointer(machine: Machine, snapshot: &Snapshot) -> bool {
    let record = snapshot.state.registers[machine.fp()];
    snapshot.memory.word(record.wrapping_add(8)) == Some(snapshot.true_frames[1].pc().0)
}

/// The snapshots in the body of the generated function.
fn in_generated_body(machine: Machine) -> Vec<&'static Snapshot> {
    let recording = recording(machine, GENERATED);
    let mut snapshots = Vec::new();
    for snapshot in &recording.snapshots {
        if is_in_generated_code(&recording.process, snapshot)
            && has_own_frame_pointer(machine, snapshot)
        {
            snapshots.push(snapshot);
        }
    }
    assert!(snapshots.len() >= 10);
    snapshots
}

fn a_frame_pointer_leads_through_code_without_rules<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, GENERATED);
    let mut comparison = Comparison::<A>::new(&recording.process);
    for snapshot in &recording.snapshots {
        if is_in_generated_code(&recording.process, snapshot)
            && !has_own_frame_pointer(machine, snapshot)
        {
            // Both walkers miss a caller here. The sampler puts it back, from the leaf's record.
            comparison.agreed_stack(snapshot);
        } else {
            comparison.assert_true(snapshot);
        }
    }
    // The callback's callers are two generated frames.
    let callers = &recording.in_function("called_back")[0].true_frames[1..3];
    for caller in callers {
        let mapping = recording.process.mapping_at(caller.pc());
        assert!(mapping.unwrap().file.is_none());
    }
}

fn a_frame_pointer_that_is_not_one_cuts_the_stack<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, GENERATED);
    let mut comparison = Comparison::<A>::new(&recording.process);
    // In the first the generated frame is the leaf, and in the second it is a caller.
    let leaf = in_generated_body(machine)[0];
    let caller = recording.in_function("called_back")[0];
    for (snapshot, frames) in [(leaf, 1), (caller, 2)] {
        let sp = snapshot.state.registers[machine.sp()];
        let fp = snapshot.state.registers[machine.fp()];
        let below_the_stack = sp - 64;
        let far_above = sp + (16 << 20) + 64;
        let unaligned = fp + 4;
        let unreadable = sp + (1 << 20);
        for wrong in [below_the_stack, far_above, unaligned, unreadable] {
            let mut damaged = snapshot.clone();
            damaged.state.registers[machine.fp()] = wrong;
            // Only its place gives such a record away.
            if wrong != unreadable {
                let return_address = snapshot.true_frames[frames].pc().0;
                damaged.memory.write_word(wrong + 8, return_address);
            }
            let expected = snapshot.true_stack_cut(frames, Cut::NoRule);
            assert_eq!(comparison.agreed_stack(&damaged), expected);
        }
    }
}

fn a_leaf_without_rules_is_sent_with_its_code_and_its_stack<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut kernel = StubKernel::<A>::new(&recording(machine, GENERATED).process);
    let _published = kernel.publish();
    for snapshot in in_generated_body(machine) {
        kernel.load(snapshot);
        // The second walk would have found the rule in the cache, had the first put it there.
        for _ in 0..2 {
            let leaf = kernel.sample().extras.unwrap().leaf.unwrap();
            let code = u64::from_le_bytes(*leaf.code.first_chunk().unwrap());
            assert_eq!(Some(code), snapshot.memory.word(snapshot.state.pc));
            let sp = snapshot.state.registers[machine.sp()];
            for (address, word) in (sp..).step_by(8).zip(leaf.words) {
                assert_eq!(Some(word), snapshot.memory.word(address));
            }
        }
    }
}

/// Publishes the process with `rules` for its generated code.
fn publish_with_rules<A: Architecture>(
    kernel: &mut StubKernel<A>,
    process: &Process,
    rules: MappingRules<'_>,
) -> Publication {
    let mut mappings = kernel.mappings(|_| TableState::Loaded);
    let mut all = process.mappings.iter();
    let index = all.position(|mapping| mapping.file.is_none()).unwrap();
    mappings[index] = layout::Mapping::new(process.mappings[index].addresses.clone(), rules);
    kernel.publish_with(kernel.header(), &mappings)
}

fn where_asked_a_frame_pointer_that_leads_nowhere_is_handed_off<A: Architecture>() {
    let machine = Machine::of::<A>();
    let process = &recording(machine, GENERATED).process;
    let mut kernel = StubKernel::<A>::new(process);
    let _published = publish_with_rules(&mut kernel, process, MappingRules::WatchedFramePointer);
    let mut snapshot = in_generated_body(machine)[0].clone();
    kernel.load(&snapshot);
    assert_eq!(kernel.sample().stack(), snapshot.true_stack());

    let record = snapshot.state.registers[machine.fp()];
    snapshot.memory.write_word(record + 8, 0);
    kernel.load(&snapshot);
    let sample = kernel.sample();
    assert!(matches!(sample.outcome, Outcome::HandedOff));
    assert_eq!(sample.user_frames, snapshot.true_frames[..1]);
}

fn watched_code_wakes_user_space_the_first_time_only<A: Architecture>() {
    let machine = Machine::of::<A>();
    let process = &recording(machine, GENERATED).process;
    let mut kernel = StubKernel::<A>::new(process);
    let _published = publish_with_rules(&mut kernel, process, MappingRules::WatchedFramePointer);
    kernel.load(in_generated_body(machine)[0]);
    assert_eq!(kernel.run(Entry::UserMode).wakeups, 1);
    assert_eq!(kernel.run(Entry::UserMode).wakeups, 0);
}
