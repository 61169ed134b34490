//! Which walker does the work, and that the two agree.

use crate::go;
use crate::harness::{CHAIN, CHAIN_STACKS, KERNEL, Recording, Scratch, USER};
use crate::rules::{OPENSSL, RULES, VFORK, WRONG_RULES};
use crate::signals::{MUSL, SIGNALS};

/// The build folder may be closed to other users.
pub(crate) const COPY_PROFILER: &str = "cp $(command -v unspool) .";
/// `$RECORD` without privilege, after [`COPY_PROFILER`].
pub(crate) const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups ./$RECORD";

/// Records `command` with both walkers on every sample, and checks that they never differ.
#[track_caller]
pub(crate) fn cross_check(scratch: &Scratch, options: &str, command: &str) -> Recording {
    let recording = scratch.record(&format!("{KERNEL} --cross-check {options}"), command);
    assert_eq!(recording.stat("cross_check_failures"), 0, "{recording}");
    recording
}

#[track_caller]
fn assert_walkers_agree(builds: &[&str], commands: &[&str]) {
    let scratch = Scratch::new(&builds.join("\n"));
    for command in commands {
        let recording = cross_check(&scratch, "--no-symbols", command);
        assert!(recording.stat("cross_checked") >= 50, "{recording}");
    }
}

#[test]
fn steady_workload_is_walked_in_the_kernel() {
    let recording = Scratch::new(CHAIN).record("", "env BURN_SECONDS=3 ./app");
    assert!(
        recording.stat("walked_in_kernel") >= recording.samples() * 95 / 100,
        "{recording}"
    );
    recording.assert_stacks(CHAIN_STACKS);
}

#[test]
fn user_walker_leaves_nothing_to_the_kernel() {
    let recording = Scratch::new(CHAIN).record(USER, "./app");
    assert_eq!(recording.stat("walked_in_kernel"), 0, "{recording}");
}

#[test]
fn unprivileged_user_gets_the_user_walker_and_is_told_why() {
    let scratch = Scratch::new(&format!("{CHAIN}; {COPY_PROFILER}"));
    let outcome = scratch.run(&format!("{AS_NOBODY} -- ./app"));
    outcome.assert_said(&["using the user walker", "CAP_BPF"]);
    let recording = scratch.recording(outcome);
    recording.assert_stacks(&[(90, CHAIN_STACKS[0].1)]);
    assert_eq!(recording.stat("walked_in_kernel"), 0, "{recording}");
}

#[test]
fn walkers_agree_on_hand_written_rules() {
    let commands = [
        "./rules",
        "./vfork",
        "./openssl digest",
        "./openssl power",
        "./wrong code",
        "./wrong itself",
    ];
    assert_walkers_agree(&[RULES, VFORK, OPENSSL, WRONG_RULES], &commands);
}

#[test]
fn walkers_agree_on_signal_frames() {
    let commands = [
        "./signals nested",
        "./signals alternate",
        "./signals bare",
        "./musl thread",
    ];
    assert_walkers_agree(&[SIGNALS, MUSL], &commands);
}

#[test]
fn walkers_agree_on_stubs_realignment_and_generated_code() {
    let build = "for name in plt realigned generated coroutine; do $CC -fno-builtin -Wl,-z,lazy $SRC/$name.c -o $name; done";
    assert_walkers_agree(
        &[build],
        &[
            "env LD_BIND_NOT=1 ./plt",
            "./realigned",
            "./generated",
            "./coroutine",
        ],
    );
}

#[test]
fn walkers_agree_on_go() {
    assert_walkers_agree(
        &[&go::build(true, "")],
        &["sh -c 'for work in chain clock grow cgo; do ./goapp $work; done'"],
    );
}
