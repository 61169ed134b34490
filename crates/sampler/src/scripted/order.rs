//! Records that come out of order, twice, or not at all.

use std::path::Path;

use unspool_linux::perf::Change;
use unspool_linux::procfs;
use unspool_unwind::{End, Frame, RuntimeAddress};

use super::library::{AFTER_CALL, BASE, IN_LEAF};
use super::script::{PARENT, Script, task};
use crate::events::raw::{Cause, KernelFrames, KernelWalk, RawSample, UserStack};

#[test]
fn a_sample_has_the_mappings_of_its_own_moment_whichever_cpu_reported_them() {
    let mut script = Script::new();
    let first = script.library("first");
    let second = script.library("second");
    // The ring that is read first has the later mapping and the later sample.
    script.map(0, 30, PARENT, &second);
    script.sample(0, 40, PARENT, &second);
    script.map(1, 10, PARENT, &first);
    script.sample(1, 20, PARENT, &first);
    assert_eq!(
        script.lines_until(50),
        [
            "20 parent first first whole",
            "40 parent second second whole"
        ]
    );
}

#[test]
fn what_is_after_the_horizon_waits_for_records_that_other_cpus_have_yet_to_write() {
    let mut script = Script::new();
    let first = script.library("first");
    let second = script.library("second");
    let third = script.library("third");
    script.map(0, 10, PARENT, &first);
    script.sample(0, 15, PARENT, &first);
    script.sample(0, 40, PARENT, &second);
    script.map(0, 50, PARENT, &third);
    assert_eq!(script.lines_until(20), ["15 parent first first whole"]);
    assert!(script.merger.has_backlog());

    script.map(1, 30, PARENT, &second);
    script.sample(1, 60, PARENT, &third);
    assert_eq!(
        script.lines_until(70),
        [
            "40 parent second second whole",
            "60 parent third third whole"
        ]
    );
    assert!(!script.merger.has_backlog());
}

#[test]
fn a_kernel_walk_with_mappings_that_have_since_been_replaced_is_cut_after_its_leaf() {
    let mut script = Script::new();
    let first = script.library("first");
    let second = script.library("second");
    let frames = [
        Frame::interrupted_at(RuntimeAddress(BASE + IN_LEAF)),
        Frame::returning_to(RuntimeAddress(BASE + AFTER_CALL)),
    ];
    let walk_with_first_mapping = |script: &mut Script, time| {
        let walk = KernelWalk {
            frames: &frames,
            generation: Some(1),
            extras: None,
        };
        script.pipeline.take_sample(RawSample {
            time: script.clock(time),
            task: PARENT,
            cause: Cause::Event {
                measure: 0,
                value: 1_000_000,
            },
            kernel_frames: KernelFrames::Addresses(Vec::new().into()),
            user_stack: UserStack::Ended {
                walk,
                end: End::Root,
                repeat: None,
            },
        });
    };
    script.map(0, 10, PARENT, &first);
    script.run(15);
    walk_with_first_mapping(&mut script, 20);
    script.map(0, 30, PARENT, &second);
    script.run(35);
    walk_with_first_mapping(&mut script, 40);
    assert_eq!(
        script.lines_until(50),
        [
            "20 parent first first whole",
            "40 parent second MappingChanged"
        ]
    );
}

#[test]
fn after_lost_changes_the_old_mappings_of_a_process_that_is_gone_name_no_frame() {
    let mut script = Script::new();
    let library = script.library("library");
    script.map(0, 10, PARENT, &library);
    script.sample(0, 20, PARENT, &library);
    script.lose_changes(1, 30);
    script.sample(0, 40, PARENT, &library);
    assert_eq!(
        script.lines_until(50),
        [
            "20 parent library library whole",
            "40 parent UnknownMapping"
        ]
    );
}

#[test]
fn a_full_ring_counts_as_a_loss_before_the_kernel_says_so() {
    let mut script = Script::new();
    let library = script.library("library");
    script.map(0, 10, PARENT, &library);
    script.fill_change_ring(0);
    script.sample(1, 20, PARENT, &library);
    assert_eq!(script.lines_until(30), ["20 parent UnknownMapping"]);
}

#[test]
fn after_lost_changes_a_living_process_is_read_again() {
    // This test's own process is the one, and the script lies about what it has mapped.
    let own = task(std::process::id());
    let all = procfs::mappings(Path::new("/proc/self")).unwrap();
    let (libc, _) = all
        .iter()
        .find(|(mapped, is_executable)| *is_executable && mapped.path.ends_with("libc.so.6"))
        .unwrap();
    let base = libc.addresses.start;

    let mut script = Script::new();
    let stale = script.library("stale");
    script.fork(0, 5, PARENT, own);
    script.change(0, 10, Change::Mapped(own, stale.mapped_at(base)));
    script.sample_at(0, 20, own, &stale, base);
    script.lose_changes(1, 30);
    script.sample_at(0, 40, own, &stale, base);

    let lines = script.lines_until(50);
    assert_eq!(lines[0], "20 parent stale stale whole");
    let own_name = procfs::thread_name(own.tid).unwrap();
    assert!(
        lines[1].starts_with(&format!("40 {own_name} libc.so.6 ")),
        "{lines:?}"
    );
    assert!(!lines[1].contains("stale"), "{lines:?}");
}

#[test]
fn samples_that_a_ring_has_lost_are_counted() {
    let mut script = Script::new();
    script.lose_samples(0, 10, 3);
    script.lose_samples(1, 20, 4);
    script.run(30);
    assert_eq!(script.merger.lost, 7);
}

#[test]
fn a_thread_with_two_events_is_sampled_by_one() {
    let mut script = Script::new();
    let library = script.library("library");
    script.map(0, 10, PARENT, &library);
    for (time, event_id) in [(20, 1), (21, 2), (30, 1), (31, 2)] {
        script.event_id = event_id;
        script.sample(0, time, PARENT, &library);
    }
    assert_eq!(
        script.lines_until(40),
        [
            "20 parent library library whole",
            "30 parent library library whole"
        ]
    );
}
