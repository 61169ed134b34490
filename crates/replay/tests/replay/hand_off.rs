//! What a hand-off sends, and what becomes of it in a ring that is short of room. `programs.rs`
//! hands off at every instruction of a main thread.

use unspool_linux::bpf::Outcome;
use unspool_replay::{Config, Machine, assert_same, user_walker};
use unspool_unwind::{Architecture, Cut, End};

use crate::support::{Case, FRAMES, SIGNALS, on_both_machines, recording};

on_both_machines!(
    another_threads_stack_is_sent_up_to_its_thread_pointer,
    from_an_alternate_stack_the_threads_own_is_sent_too,
    of_a_stack_whose_top_is_unknown_only_the_near_part_is_sent,
    a_ring_without_room_for_the_stack_still_gets_the_leaf,
    a_cross_check_gets_the_whole_walk_and_the_state_at_its_leaf,
);

/// The thread is below a frame of 600,000 bytes.
fn below_a_huge_frame<A: Architecture>() -> Case<A> {
    let machine = Machine::of::<A>();
    Case::<A>::new(recording(machine, FRAMES), "large", &Config::new(machine))
}

/// Makes the stack that of a thread which is not the main one.
fn move_to_another_thread<A: Architecture>(case: &mut Case<A>) {
    let task = &mut case.kernel.task;
    task.tid = task.pid + 1;
    task.thread_pointer = task.start_stack;
    task.start_stack = 0x7fff_ffff_0000;
}

fn another_threads_stack_is_sent_up_to_its_thread_pointer<A: Architecture>() {
    let mut case = below_a_huge_frame::<A>();
    move_to_another_thread(&mut case);
    case.assert_next_is_handed_off();

    // Its process's stamp is that of the main thread, which started earlier.
    let _published = case.kernel.publish();
    case.assert_next_is_walked();
}

fn from_an_alternate_stack_the_threads_own_is_sent_too<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, SIGNALS);
    let mut case = Case::<A>::new(recording, "on_signal", &Config::new(machine));
    let snapshots = recording.snapshots.iter();
    let lowest = snapshots.min_by_key(|snapshot| snapshot.state.registers[machine.sp()]);
    let mut snapshot = lowest.unwrap().clone();
    assert!(recording.process.start_stack - snapshot.state.registers[machine.sp()] > 8 << 20);
    // No chain of frame pointers shows the way, for this function has no use for one.
    snapshot.state.registers[machine.fp()] = 0;
    case.kernel.load(&snapshot);
    move_to_another_thread(&mut case);
    let stack = user_walker::finish(case.process, &case.kernel.sample());
    assert_same(case.process, "the hand-off", &stack, &snapshot.true_stack());
}

fn of_a_stack_whose_top_is_unknown_only_the_near_part_is_sent<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut case = below_a_huge_frame::<A>();
    case.kernel.task.start_stack = 0x7fff_ffff_0000;
    let mut snapshot = case.snapshot.clone();
    snapshot.state.registers[machine.fp()] = 0;
    case.kernel.load(&snapshot);
    let stack = user_walker::finish(case.process, &case.kernel.sample());
    // On x86-64 the return address of `huge` is at the far end of its frame, and on arm64 that of
    // `main` is the first to lie beyond it.
    let frames = match machine {
        Machine::X86_64 => 3,
        Machine::Aarch64 => 4,
    };
    let expected = snapshot.true_stack_cut(frames, Cut::StackNotCopied);
    assert_same(case.process, "the hand-off", &stack, &expected);
}

fn a_ring_without_room_for_the_stack_still_gets_the_leaf<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut config = Config::new(machine);
    config.settings.copy_limit = 0;
    let mut case = Case::<A>::ordinary_with(&config);
    let stack = user_walker::finish(case.process, &case.kernel.sample());
    // On arm64, the first return address is still in a register.
    let frames = match machine {
        Machine::X86_64 => 1,
        Machine::Aarch64 => 2,
    };
    let expected = case.snapshot.true_stack_cut(frames, Cut::StackNotCopied);
    assert_same(case.process, "the hand-off", &stack, &expected);
}

fn a_cross_check_gets_the_whole_walk_and_the_state_at_its_leaf<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut config = Config::new(machine);
    config.settings.cross_check = 1;
    let mut case = Case::<A>::ordinary_with(&config);
    let _published = case.kernel.publish();
    let mut sample = case.kernel.sample();
    case.assert_walked(&sample);
    assert!(matches!(sample.outcome, Outcome::Ended(End::Root)));

    sample.outcome = Outcome::HandedOff;
    sample.user_frames.truncate(1);
    case.assert_handed_off(&sample);
}
