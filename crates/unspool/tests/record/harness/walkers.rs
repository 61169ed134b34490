//! Tests of both walkers at once: each must find the true stacks, or the two must agree.

use super::recording::Recording;
use super::scratch::Scratch;
use super::scripts::{KERNEL, WALKERS};
use super::truth::Truth;

/// Runs the script `build`, and checks that both walkers find `truth` in `command`.
#[track_caller]
pub(crate) fn assert_known_stacks(build: &str, command: &str, truth: Truth) {
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        scratch.record(walker, command).assert_stacks(truth);
    }
}

/// The same for a profiler that attaches once `command` waits at its gate.
#[track_caller]
pub(crate) fn assert_known_stacks_on_attaching(build: &str, command: &str, truth: Truth) {
    let scratch = Scratch::new(build);
    for walker in WALKERS {
        let target = scratch.start_gated(command);
        scratch.attach(walker, vec![target]).assert_stacks(truth);
    }
}

/// Records `command` with both walkers on every sample, and checks that they never differ.
#[track_caller]
pub(crate) fn cross_check(scratch: &Scratch, options: &str, command: &str) -> Recording {
    let recording = scratch.record(&format!("{KERNEL} --cross-check {options}"), command);
    assert!(recording.stat("cross_checked") >= 50, "{recording}");
    assert_eq!(recording.stat("cross_check_failures"), 0, "{recording}");
    recording
}
