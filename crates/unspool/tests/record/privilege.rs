//! Running with less than root, and as root beside programs that cannot be trusted.

use crate::harness::Scratch;
use crate::harness::programs::{CHAIN, CHAIN_STACKS};
use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER, KERNEL};

#[track_caller]
fn assert_user_walker_serves(prefix: &str, cause: &str) {
    let scratch = Scratch::new(CHAIN);
    let outcome = scratch.run(&format!("{prefix} $RECORD -- ./app"));
    outcome.assert_said(&["using the user walker", "64 KiB", cause]);
    let recording = scratch.recording(&outcome);
    recording.assert_stacks(CHAIN_STACKS);
    assert_eq!(recording.stat("walked_in_kernel"), 0, "{recording}");
}

#[test]
fn root_without_cap_bpf_gets_the_user_walker() {
    assert_user_walker_serves("setpriv --bounding-set -bpf,-sys_admin", "CAP_BPF");
}

#[test]
fn two_file_capabilities_are_enough_for_the_kernel_walker_and_do_not_reach_the_command() {
    let scratch = Scratch::new(&format!(
        "{CHAIN}; {COPY_PROFILER}; setcap cap_bpf,cap_perfmon=ep unspool"
    ));
    let command = "sh -c 'grep CapPrm /proc/self/status; exec ./app'";
    let outcome = scratch.run(&format!("{AS_NOBODY} ./$RECORD {KERNEL} -- {command}"));
    assert_eq!(outcome.stdout, "CapPrm:\t0000000000000000\n");
    scratch
        .recording(&outcome)
        .thread("app")
        .assert_stacks(CHAIN_STACKS);
}

#[test]
fn command_cannot_steer_an_output_through_a_link() {
    let scratch = Scratch::new(
        "mkdir -m 777 open; mkdir closed; echo kept >closed/a.folded; echo kept >closed/b",
    );
    let swap = "ln -s ../closed/b open/b.folded; mv open moved; ln -s closed open";
    scratch.run(&format!(
        "unspool record -o open/a.folded -o open/b.folded -- {AS_NOBODY} sh -ec '{swap}'"
    ));
    let left = scratch.output("cat closed/*; find moved -type f | sort");
    assert_eq!(left, "kept\nkept\nmoved/a.folded\nmoved/b.folded\n");
}

#[test]
fn another_users_link_is_refused_as_an_output() {
    let scratch = Scratch::new(&format!(
        "echo kept >victim; {AS_NOBODY} ln -s victim out.folded"
    ));
    scratch
        .expect(1, "$RECORD -- true")
        .assert_said(&["out.folded", "another user"]);
    assert_eq!(scratch.read("victim"), "kept\n");
}

/// Whether the program in `box`, which is its root, gets its names once `arrange` has placed
/// `app.debug`.
fn is_named_in_a_root_of_its_own(arrange: &str) -> bool {
    let scratch = Scratch::new(&format!(
        "{CHAIN} -static -g; objcopy --only-keep-debug app app.debug; mkdir -p box$PWD
        objcopy --strip-all --add-gnu-debuglink=app.debug app box$PWD/app; {arrange}"
    ));
    let recording = scratch.record("", "chroot box $PWD/app").thread("app");
    assert!(
        recording.samples() >= 100 && recording.cut() <= 2,
        "{recording}"
    );
    recording.through("middle").samples() > 0
}

#[test]
fn debug_link_in_a_container_is_followed_within_its_root() {
    assert!(is_named_in_a_root_of_its_own(
        "mv app.debug box/elsewhere; ln -s /elsewhere box$PWD/app.debug"
    ));
}

#[test]
fn debug_link_in_a_container_leads_to_no_file_of_the_host() {
    assert!(!is_named_in_a_root_of_its_own("true"));
    assert!(!is_named_in_a_root_of_its_own(
        "ln -s $PWD/app.debug box$PWD/app.debug"
    ));
}

#[test]
fn debug_link_to_a_fifo_does_not_block() {
    assert!(!is_named_in_a_root_of_its_own("mkfifo box$PWD/app.debug"));
}

#[track_caller]
fn assert_has_line(report: &str, words: &[&str]) {
    let has_words = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(report.lines().any(has_words), "no {words:?} in:\n{report}");
}

#[test]
fn doctor_gives_root_the_kernel_walker_and_nobody_the_remedies() {
    let scratch = Scratch::new(COPY_PROFILER);
    let root = scratch.output("unspool doctor");
    assert_has_line(&root, &["yes", "walk stacks in the kernel"]);
    assert_has_line(&root, &["yes", "the kernel walker"]);

    let nobody = scratch.output(&format!("{AS_NOBODY} ./unspool doctor"));
    assert_has_line(&nobody, &["no ", "walk stacks in the kernel", "CAP_BPF"]);
    assert_has_line(&nobody, &["no ", "other users", "CAP_SYS_PTRACE"]);
    assert_has_line(&nobody, &["yes", "user walker"]);
}
