//! Processes and threads that come, go and change.

use crate::harness::programs::{
    BEFORE_EXEC, BLUE, FORK, FORK_STACKS, MAIN_EXITS, MAIN_EXITS_STACKS, RED, THREAD_EXEC,
};
use crate::harness::scripts::{KERNEL, WALKERS};
use crate::harness::{BURN_SECONDS, Scratch, assert_known_stacks, spends};

#[test]
fn forked_child_has_its_parents_mappings() {
    assert_known_stacks(FORK, "./app", FORK_STACKS);
}

/// Each of the processes burns one percent of the usual time.
#[track_caller]
fn assert_short_lives_are_sampled(options: &str, processes: u64) {
    let scratch = Scratch::new("$CC $SRC/short_lived.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(
            &format!("{walker} {options}"),
            &format!("./app {processes}"),
        );
        recording
            .thread("app")
            .through("brief")
            .assert_stacks(&[spends(processes, "START;main;child;brief")]);
    }
}

#[test]
fn short_lived_processes_have_whole_stacks_from_their_first_sample() {
    assert_short_lives_are_sampled("", 100);
}

#[test]
fn processes_shorter_than_the_period_get_their_share() {
    assert_short_lives_are_sampled("-F 99", 300);
}

/// The storm has the recorder rest, so it is not woken when such a program is mapped.
#[test]
fn programs_that_are_deleted_at_once_keep_their_stacks_in_a_storm_of_processes() {
    let scratch = Scratch::new("colours red blue");
    let script = "for i in $(seq 40); do \
        for j in $(seq 15); do /bin/true; done; \
        cp red app; BURN_SECONDS=0.008 ./app; rm app; \
        done";
    let recording = scratch.record(KERNEL, &format!("sh -c '{script}'"));
    let recording = recording.thread("app");
    // The dynamic linker starts 40 times, and its `cpuid`s are slow in a virtual machine.
    let started = recording.without("_dl_start");
    started.assert_at_least(80, &["START;main;red;red_inner;..."]);
    assert!(recording.cut() <= recording.samples() / 20, "{recording}");
}

#[test]
fn threads_are_followed_after_the_main_one_exits() {
    assert_known_stacks(MAIN_EXITS, "./app", MAIN_EXITS_STACKS);
}

#[test]
fn exec_from_another_thread_gives_the_new_name_and_mappings() {
    let scratch = Scratch::new(THREAD_EXEC);
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app ./red");
        recording.thread("app").assert_stacks(&[BEFORE_EXEC]);
        recording.thread("red").assert_stacks(&[RED]);
        assert_eq!(recording.pids("app"), recording.pids("red"));
    }
}

#[test]
fn sample_has_the_name_that_its_thread_had_at_the_time() {
    let scratch = Scratch::new("$CC $SRC/rename.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app one two");
        recording
            .thread("one")
            .assert_stacks(&[spends(50, "START;main;early")]);
        recording
            .thread("two")
            .assert_stacks(&[spends(50, "START;main;late")]);
        assert_eq!(
            recording.thread("two").through("early").samples(),
            0,
            "{recording}"
        );
    }
}

#[test]
fn reused_pid_keeps_nothing_of_its_last_owner() {
    let scratch = Scratch::new("colours red blue -no-pie; $CC -no-pie $SRC/pid_reuse.c -o app");
    for walker in WALKERS {
        let recording = scratch.run_recording(&format!(
            "unshare -pf --mount-proc $RECORD {walker} -- ./app"
        ));
        recording.thread("red").assert_stacks(&[RED]);
        recording
            .thread("app")
            .assert_stacks(&[spends(50, "START;main;as_pid_500;forked")]);
        recording.thread("blue").assert_stacks(&[BLUE]);
        assert_eq!(recording.pids("red"), [500].into());
        assert_eq!(recording.pids("blue"), [500].into());
    }
}

#[test]
fn process_of_32_bits_keeps_its_leaf_and_says_why_it_is_cut() {
    let flags = format!(
        "-m32 -nostdlib -static -fno-pie -DMILLISECONDS={}",
        (BURN_SECONDS * 1e3).round()
    );
    assert_known_stacks(
        &format!("$CC {flags} $SRC/i386.c -o app"),
        "./app",
        &[spends(95, "[truncated: 32-bit process];inner")],
    );
}

#[test]
fn io_uring_worker_has_kernel_frames_alone() {
    let scratch = Scratch::new("$CC $SRC/io_uring.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app");
        let worker = recording.thread("iou-wrk-*");
        worker.assert_stacks(&[spends(25, "*_[k]")]);
        assert_eq!(worker.count("*_[k]"), worker.samples(), "{worker}");
        assert!(
            recording.stat("no_user_stack") >= worker.samples(),
            "{recording}"
        );
    }
}
