//! Programs, and the profiler itself, in namespaces of their own.

use crate::harness::programs::{BLUE, CHAIN, CHAIN_STACKS, RED};
use crate::harness::scripts::WALKERS;
use crate::harness::{Scratch, assert_known_stacks, assert_known_stacks_on_attaching};

/// `sh private FILE` runs a copy of a file as `box/app` on a mount that nobody else sees. Outside,
/// that is a decoy.
const PRIVATE: &str = r#"colours red blue; mkdir box; $CC $SRC/chain.c -o box/app
    echo 'exec unshare -m sh -ec "mount -t tmpfs none box
        cp $1 box/app; exec box/app"' >private"#;

/// `sh overlay COMMAND` runs a command where `box` is an overlay of two file systems, with `red` as
/// its `app`.
const OVERLAY: &str = r#"colours red blue; mkdir box lower top; cp red lower/app
    echo 'exec unshare -m sh -ec "mount -t tmpfs none top; mkdir top/upper top/work
        mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work none box
        $1"' >overlay"#;

#[test]
fn one_path_is_a_different_file_in_each_mount_namespace() {
    assert_known_stacks(
        PRIVATE,
        "unshare -pf sh -c 'sh private red; sh private blue'",
        &[RED, BLUE],
    );
}

#[test]
fn attaching_finds_each_file_in_its_own_mount_namespace() {
    let scratch = Scratch::new(PRIVATE);
    for walker in WALKERS {
        let targets = vec![
            scratch.start_gated("sh private red"),
            scratch.start_gated("sh private blue"),
        ];
        scratch.attach(walker, targets).assert_stacks(&[RED, BLUE]);
    }
}

#[test]
fn file_on_overlayfs_is_told_from_the_copy_that_covers_it() {
    assert_known_stacks(
        OVERLAY,
        "sh overlay 'box/app; cp blue box/app; box/app'",
        &[RED, BLUE],
    );
}

#[test]
fn attaching_finds_a_file_on_overlayfs() {
    assert_known_stacks_on_attaching(OVERLAY, "sh overlay 'exec box/app'", &[RED]);
}

#[test]
fn profiler_in_a_pid_namespace_reports_the_pids_seen_there() {
    let scratch = Scratch::new(CHAIN);
    for walker in WALKERS {
        let outcome = scratch.run(&format!(
            "unshare -pf --mount-proc $RECORD {walker} -- sh -c 'echo $$; exec ./app'"
        ));
        let pid = outcome.stdout.trim().parse().unwrap();
        let recording = scratch.recording(&outcome);
        recording.assert_stacks(CHAIN_STACKS);
        assert_eq!(recording.pids("app"), [pid].into());
    }
}

#[test]
fn profiler_in_a_pid_namespace_attaches_by_the_pid_seen_there() {
    let scratch = Scratch::new(CHAIN);
    for walker in WALKERS {
        let script = format!("exec 3<&0; GATE=1 ./app <&3 & exec $RECORD {walker} -p 2");
        let mut both = scratch.start(&format!("unshare -pf --mount-proc sh -c '{script}'"));
        both.await_text("unspool: recording");
        let recording = scratch.finish_recording(both);
        recording.assert_stacks(CHAIN_STACKS);
        assert_eq!(recording.pids("app"), [2].into());
    }
}

#[test]
fn process_in_a_pid_namespace_has_the_pid_seen_from_outside() {
    let scratch = Scratch::new(CHAIN);
    for walker in WALKERS {
        // The outer /proc is still mounted.
        let command = "unshare -pf sh -c 'read pid rest </proc/self/stat; echo $pid; exec ./app'";
        let outcome = scratch.run(&format!("$RECORD {walker} -- {command}"));
        let pid = outcome.stdout.trim().parse().unwrap();
        assert_eq!(scratch.recording(&outcome).pids("app"), [pid].into());
    }
}
