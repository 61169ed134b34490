//! A file system that stops answering the profiler costs only the processes that use it.

use crate::harness::programs::{CHAIN, CHAIN_PATTERN};
use crate::harness::scripts::USER;
use crate::harness::{Scratch, await_that, spends};

/// Runs a program from a file system that holds back the profiler's `requests`, and meanwhile
/// another from a healthy one.
#[track_caller]
fn assert_others_lose_nothing(requests: &str) {
    let scratch = Scratch::new(&format!(
        "{CHAIN}; colours red blue; mkdir slow; touch stall"
    ));
    let server = scratch.start_until(
        "ready",
        &format!("exec unshare -m /usr/bin/python3 $SRC/stalling_fs.py slow red {requests}"),
    );
    // The user walker's rings hold a few hundred samples, and `app` calls for 1,196. At this rate
    // they take seconds to fill, so a profiler that is free to drain them does.
    let mut profiler = scratch.start(&format!(
        "exec nsenter -t {} -m -w $RECORD {USER} -F 299 -- sh -ec '
            BURN_SECONDS=1 slow/red &
            until [ -e stalled ]; do sleep 0.1; done
            BURN_SECONDS=4 ./app; echo burnt; wait'",
        server.pid()
    ));
    await_that("a request is held back", || {
        scratch.path("stalled").exists() || !profiler.is_running()
    });
    profiler.await_text("burnt");
    scratch.run("rm stall");

    let recording = scratch.finish_recording(profiler);
    assert_eq!(recording.stat("lost"), 0, "{recording}");
    let healthy = recording.thread("app");
    healthy.assert_stacks(&[spends(1000, CHAIN_PATTERN)]);
    let slow = recording.thread("red").through("red_inner");
    slow.assert_all_match(
        100,
        &[
            "START;main;red;red_inner",
            "[truncated: profiler overloaded];red_inner",
        ],
    );
}

#[test]
fn a_file_system_that_answers_nothing_costs_other_processes_no_sample() {
    assert_others_lose_nothing("all");
}

#[test]
fn a_file_system_that_answers_no_read_costs_other_processes_no_sample() {
    assert_others_lose_nothing("reads");
}
