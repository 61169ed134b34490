//! Which walker does the work, and that the two agree.

use crate::harness::programs::{
    CGO, CHAIN, CHAIN_PATTERN, CHAIN_STACKS, MUSL, OPENSSL, RULES, SIGNALS, VFORK, WRONG_RULES,
};
use crate::harness::scripts::{COPY_PROFILER, RECORD_AS_NOBODY, USER};
use crate::harness::{Scratch, cross_check, spends};

#[track_caller]
fn assert_walkers_agree(builds: &[&str], commands: &[&str]) {
    let scratch = Scratch::new(&builds.join("\n"));
    for command in commands {
        cross_check(&scratch, "--no-symbols", command);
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
    recording.assert_stacks(CHAIN_STACKS);
    assert_eq!(recording.stat("walked_in_kernel"), 0, "{recording}");
}

#[test]
fn unprivileged_user_gets_the_user_walker_and_is_told_why() {
    let scratch = Scratch::new(&format!("{CHAIN}; {COPY_PROFILER}"));
    let outcome = scratch.run(&format!("{RECORD_AS_NOBODY} -- ./app"));
    outcome.assert_said(&["using the user walker", "CAP_BPF"]);
    let recording = scratch.recording(&outcome);
    recording.assert_stacks(&[spends(90, CHAIN_PATTERN)]);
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
    let build = "for name in plt realigned generated coroutine; do
        $CC -fno-builtin -Wl,-z,lazy $SRC/$name.c -o $name
    done";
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
        &[CGO],
        &["sh -c 'for work in chain clock grow cgo; do ./goapp $work; done'"],
    );
}
