//! Running with less than root, and as root beside programs that cannot be trusted.

use crate::harness::{CHAIN, CHAIN_STACKS, KERNEL, Scratch};
use crate::walkers::COPY_PROFILER;

const NOBODY: &str = "setpriv --reuid 65534 --regid 65534";

#[track_caller]
fn assert_user_walker_serves(prefix: &str, cause: &str) {
    let scratch = Scratch::new(CHAIN);
    let outcome = scratch.run(&format!("{prefix} $RECORD -- ./app"));
    outcome.assert_said(&["using the user walker", "64 KiB", cause]);
    let recording = scratch.recording(outcome);
    recording.assert_stacks(CHAIN_STACKS);
    assert_eq!(recording.stat("walked_in_kernel"), 0, "{recording}");
}

#[test]
fn kernel_without_btf_gets_the_user_walker() {
    assert_user_walker_serves(
        "unshare -m sh -ec 'mount -t tmpfs none /sys/kernel/btf; exec \"$@\"' -",
        "no BTF",
    );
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
    let outcome = scratch.run(&format!(
        "{NOBODY} --clear-groups ./$RECORD {KERNEL} -- {command}"
    ));
    assert_eq!(outcome.stdout, "CapPrm:\t0000000000000000\n");
    scratch
        .recording(outcome)
        .thread("app")
        .assert_stacks(CHAIN_STACKS);
}

#[test]
fn command_cannot_steer_an_output_through_a_link() {
    let scratch = Scratch::new(
        "mkdir -m 777 open; mkdir closed; echo kept >closed/a.folded; echo kept >closed/b",
    );
    let swap = "ln -s ../closed/b open/b.folded; mv open moved; ln -s closed open";
    scratch
        .run(&format!("unspool record -o open/a.folded -o open/b.folded -- {NOBODY} --clear-groups sh -ec '{swap}'"));
    let found = scratch
        .run("cat closed/*; find moved -type f | sort")
        .stdout;
    assert_eq!(found, "kept\nkept\nmoved/a.folded\nmoved/b.folded\n");
}

#[test]
fn another_users_link_is_refused_as_an_output() {
    let scratch = Scratch::new(&format!(
        "echo kept >victim; {NOBODY} --clear-groups ln -s victim out.folded"
    ));
    scratch
        .start("$RECORD -- true")
        .finish()
        .expect_status(1)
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

#[test]
fn doctor_gives_root_the_kernel_walker_and_nobody_the_remedies() {
    let scratch = Scratch::new(COPY_PROFILER);
    let has = |report: &str, words: &[&str]| {
        report
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word)))
    };
    let root = scratch.run("unspool doctor").stdout;
    assert!(
        has(&root, &["yes", "walk stacks in the kernel"])
            && has(&root, &["yes", "the kernel walker"]),
        "{root}"
    );
    let nobody = scratch
        .run(&format!("{NOBODY} --clear-groups ./unspool doctor"))
        .stdout;
    assert!(
        has(&nobody, &["no ", "walk stacks in the kernel", "CAP_BPF"]),
        "{nobody}"
    );
    assert!(
        has(&nobody, &["no ", "other users", "CAP_SYS_PTRACE"])
            && has(&nobody, &["yes", "user walker"]),
        "{nobody}"
    );
}
