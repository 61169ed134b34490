//! The kernel walker hands off rather than walk with mappings or rules that may no longer hold.

use unspool_linux::bpf::layout::{BUCKETS, Stamp};
use unspool_replay::{Entry, TableState};
use unspool_unwind::Architecture;

use crate::support::{Case, on_both_machines};

on_both_machines!(
    a_process_whose_stamp_has_changed_is_handed_off_with_the_new_one,
    the_lock_sequence_counts_only_for_a_strict_process,
    a_retired_process_is_handed_off,
    a_process_is_not_taken_for_another_in_its_bucket,
    a_walk_during_which_its_process_is_retired_starts_again_as_a_hand_off,
    rules_cached_for_an_earlier_generation_are_not_used,
);

fn a_process_whose_stamp_has_changed_is_handed_off_with_the_new_one<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _published = case.kernel.publish();
    let stamp = case.kernel.task.stamp;
    let pid_reused = Stamp {
        start_time: stamp.start_time + 1,
        ..stamp
    };
    let after_exec = Stamp {
        exec_id: stamp.exec_id + 1,
        ..stamp
    };
    let library_loaded = Stamp {
        exec_vm: stamp.exec_vm + 1,
        ..stamp
    };
    for changed in [pid_reused, after_exec, library_loaded] {
        case.kernel.task.stamp = stamp;
        case.assert_next_is_walked();
        case.kernel.task.stamp = changed;
        let sample = case.kernel.sample();
        case.assert_handed_off(&sample);
        assert_eq!(sample.header.generation, 0);
        assert_eq!(sample.hand_off.unwrap().stamp, changed);
    }
}

fn the_lock_sequence_counts_only_for_a_strict_process<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let published = case.kernel.publish();
    case.kernel.task.stamp.lock_sequence += 1;
    case.assert_next_is_walked();
    drop(published);

    let mut header = case.kernel.header();
    header.strict = 1;
    header.stamp = case.kernel.task.stamp;
    let mappings = case.kernel.mappings(|_| TableState::Loaded);
    let _published = case.kernel.publish_with(header, &mappings);
    case.assert_next_is_walked();
    case.kernel.task.stamp.lock_sequence += 1;
    case.assert_next_is_handed_off();
}

fn a_retired_process_is_handed_off<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let published = case.kernel.publish();
    case.assert_next_is_walked();
    drop(published);
    case.assert_next_is_handed_off();
}

fn a_process_is_not_taken_for_another_in_its_bucket<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _first = case.kernel.publish();
    case.kernel.task.pid += BUCKETS as u32;
    case.assert_next_is_handed_off();
    let _second = case.kernel.publish();
    case.assert_next_is_walked();
}

fn a_walk_during_which_its_process_is_retired_starts_again_as_a_hand_off<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    for entry in [Entry::UserMode, Entry::KernelMode, Entry::Probe] {
        let published = case.kernel.publish();
        let run = case.kernel.run_paused(entry, || drop(published));
        case.assert_handed_off(&run.sample.unwrap());
    }
}

fn rules_cached_for_an_earlier_generation_are_not_used<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let published = case.kernel.publish();
    let before = case.kernel.sample();
    case.assert_walked(&before);
    drop(published);

    // The tables have been evicted, and only the cache still has their rules.
    let mappings = case.kernel.mappings(|_| TableState::NotLoaded);
    let _published = case.kernel.publish_with(case.kernel.header(), &mappings);
    let after = case.kernel.sample();
    case.assert_handed_off(&after);
    assert_eq!(after.header.generation, before.header.generation + 1);
}
