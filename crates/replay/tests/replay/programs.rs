//! At every instruction of a program, each way to walk gives the stack that its calls have made.

use std::collections::HashSet;

use unspool_replay::{Comparison, Machine, Recording};
use unspool_unwind::{Aarch64, Architecture, Cfa, Cut, Rule, Step};

use crate::support::{FRAMES, HANDWRITTEN, SIGNALS, on_both_machines, recording};

on_both_machines!(
    optimised_frames_are_exact,
    frames_with_frame_pointers_are_exact,
    clangs_frames_are_exact,
    frames_whose_rules_are_deduced_are_exact,
    handwritten_frames_are_exact,
    calls_through_the_plt_and_the_dynamic_linker_are_exact,
    signal_frames_are_exact,
    a_stack_is_whole_up_to_1024_frames_and_cut_beyond,
);

fn assert_exact<A: Architecture>(recording: &Recording) {
    let mut comparison = Comparison::<A>::new(&recording.process);
    for snapshot in &recording.snapshots {
        comparison.assert_true(snapshot);
    }
}

/// Guards against a compiler that no longer makes the frame which a test is about.
#[track_caller]
fn assert_uses_rule(recording: &Recording, is_wanted: impl Fn(Rule) -> bool) {
    let snapshots = recording.snapshots.iter();
    let mut frames = snapshots.flat_map(|snapshot| &snapshot.true_frames);
    assert!(frames.any(|&frame| is_wanted(recording.process.rule_of(frame).unwrap())));
}

#[track_caller]
fn assert_uses_cfa(recording: &Recording, is_wanted: impl Fn(Cfa) -> bool) {
    assert_uses_rule(
        recording,
        |rule| matches!(rule, Rule::Step(step) if is_wanted(step.cfa)),
    );
}

fn optimised_frames_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, FRAMES);
    assert_exact::<A>(recording);
    assert_uses_cfa(
        recording,
        |cfa| matches!(cfa, Cfa::Offset { offset, .. } if offset >= 600_000),
    );
    if machine == Machine::X86_64 {
        assert_uses_cfa(recording, |cfa| matches!(cfa, Cfa::Loaded { .. }));
    }
}

fn frames_with_frame_pointers_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    // gcc would not do: at the end of a realigned frame, its rules misplace the caller's rbp.
    assert_exact::<A>(recording(machine, "clang -O0 -Wl,-z,now frames.c"));
}

fn clangs_frames_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    let build = "clang -O2 -fomit-frame-pointer -Wl,-z,now frames.c";
    assert_exact::<A>(recording(machine, build));
}

fn frames_whose_rules_are_deduced_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    let build = "gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -Wl,-z,now frames.c";
    let recording = recording(machine, build);
    assert_exact::<A>(recording);
    assert_uses_rule(recording, |rule| {
        matches!(rule, Rule::Step(Step { inferred: true, .. }))
    });
}

fn handwritten_frames_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    assert_exact::<A>(recording(machine, HANDWRITTEN));
}

fn calls_through_the_plt_and_the_dynamic_linker_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, "gcc -O2 -Wl,-z,lazy library_calls.c");
    let mut comparison = Comparison::<A>::new(&recording.process);
    let mut without_rule = HashSet::new();
    for snapshot in &recording.snapshots {
        let leaf = snapshot.true_frames[0];
        if recording.process.rule_of(leaf) == Some(Rule::Invalid) {
            without_rule.insert(leaf);
            comparison.assert_finds(snapshot, &snapshot.true_stack_cut(1, Cut::InvalidRule));
        } else {
            comparison.assert_true(snapshot);
        }
    }
    // On arm64, glibc states an impossible rule for the last instruction of its resolver.
    let excused = match machine {
        Machine::X86_64 => 0,
        Machine::Aarch64 => 1,
    };
    assert!(without_rule.len() <= excused);
    // These are the program, the C library and the dynamic linker.
    assert_eq!(recording.process.mappings.len(), 3);
    if machine == Machine::X86_64 {
        assert_uses_cfa(recording, |cfa| matches!(cfa, Cfa::Plt { .. }));
    }
}

fn signal_frames_are_exact<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, SIGNALS);
    assert_exact::<A>(recording);
    // Where one signal is handled inside another, the leaf and two more frames are interrupted.
    let interrupted = recording.snapshots.iter().map(|snapshot| {
        let frames = snapshot.true_frames.iter();
        frames.filter(|frame| frame.is_interrupted()).count()
    });
    assert_eq!(interrupted.max(), Some(3));
}

fn a_stack_is_whole_up_to_1024_frames_and_cut_beyond<A: Architecture>() {
    let machine = Machine::of::<A>();
    let build = "gcc -O2 -Wl,-z,now deep.c";
    let recording = Recording::at_depths(machine, build, |depth| {
        depth % 250 == 0 || (1023..=1026).contains(&depth)
    });
    let mut comparison = Comparison::<A>::new(&recording.process);
    let mut depths = Vec::new();
    for snapshot in &recording.snapshots {
        let depth = snapshot.true_frames.len();
        if depth <= 1024 {
            comparison.assert_true(snapshot);
        } else {
            comparison.assert_finds(snapshot, &snapshot.true_stack_cut(1024, Cut::TooDeep));
        }
        depths.push(depth);
    }
    assert!(depths.contains(&1024) && depths.contains(&1025));
}

#[test]
fn signed_return_addresses_are_exact() {
    let machine = Machine::Aarch64;
    let build = "gcc -O2 -mbranch-protection=pac-ret+leaf -Wl,-z,now frames.c";
    let recording = recording(machine, build);
    assert_exact::<Aarch64>(recording);
    let link_register = 30;
    let mut states = recording.snapshots.iter().map(|snapshot| &snapshot.state);
    assert!(states.any(|state| state.registers[link_register] & !machine.code_mask() != 0));
}

#[test]
fn frames_with_scalable_vectors_are_exact() {
    let recording = recording(Machine::Aarch64, "gcc -O2 -march=armv8.2-a+sve scalable.c");
    assert_exact::<Aarch64>(recording);
    assert_uses_cfa(recording, |cfa| matches!(cfa, Cfa::Scalable { .. }));
}
