//! Perf maps and jitdumps, from a JIT compiler of our own.

use unspool_profile::Line;

use crate::harness::scripts::WALKERS;
use crate::harness::{Outcome, Scratch, Truth, allowed, spends};

const FRAMED: &str = "$CC -fno-omit-frame-pointer $SRC/runtimes/jit.c -o app";
const NAMED: Truth = &[
    spends(50, "START;main;enter;made_[j];first"),
    spends(50, "START;main;enter;made_[j];second"),
];
const UNNAMED: Truth = &[
    spends(50, "START;main;enter;[anon]+0x*;first"),
    spends(50, "START;main;enter;[anon]+0x*;second"),
];

/// Records `jit.c`, and deletes the map that it leaves in `/tmp`, whose path it prints.
#[track_caller]
fn assert_stacks(scratch: &Scratch, arguments: &str, truth: Truth) -> Outcome {
    let outcome = scratch.run(&format!("map=$($RECORD {arguments}); rm $map"));
    scratch.recording(&outcome).assert_stacks(truth);
    outcome
}

#[test]
fn a_reused_address_has_the_name_of_its_time() {
    let scratch = Scratch::new(FRAMED);
    let truth = [
        spends(50, "START;main;enter;old_[j];first"),
        spends(50, "START;main;enter;new one_[j];second"),
    ];
    for walker in WALKERS {
        assert_stacks(&scratch, &format!("{walker} -- ./app reuse"), &truth);
    }
}

#[test]
fn a_half_built_frame_does_not_hide_its_caller() {
    let scratch = Scratch::new(FRAMED);
    let truth = [
        spends(10, "START;main;enter;caller_[j];callee_[j]"),
        allowed("START;main;enter;caller_[j]"),
        allowed("START;main;enter{0,1}"),
    ];
    for walker in WALKERS {
        assert_stacks(&scratch, &format!("{walker} -- ./app calls"), &truth);
    }
}

#[test]
fn a_jitdump_gives_names_lines_and_rules_that_follow_a_move() {
    let scratch = Scratch::new("$CC $SRC/runtimes/jit.c -o app");
    for walker in WALKERS {
        let recording = scratch.record(walker, "./app dump");
        recording.assert_stacks(&[
            spends(50, "START;main;enter;bare_[j];first"),
            spends(50, "START;main;enter;bare_[j];second"),
        ]);
        let place = |line: &Line| Some(format!("{:?}:{:?}", line.file, line.line));
        assert_eq!(
            recording.source_stacks("second", &["[jit]"], place),
            [r#"Some("made.x"):Some(7)"#.into()].into()
        );
    }
}

#[test]
fn a_containers_map_is_found_by_its_own_pid_in_its_own_tmp() {
    let command =
        "unshare -fmp --mount-proc sh -ec 'mount -t tmpfs none /tmp; exec ./app plain' >/dev/null";
    Scratch::new(FRAMED)
        .record("", command)
        .assert_stacks(NAMED);
}

#[test]
fn a_bad_line_costs_only_itself_and_is_reported_by_number() {
    assert_stacks(&Scratch::new(FRAMED), "-- ./app malformed", NAMED)
        .assert_said(&["line 1 of /tmp/perf-", "1 more"]);
}

#[test]
fn a_gigantic_map_or_a_fifo_costs_only_the_names() {
    let scratch = Scratch::new(FRAMED);
    assert_stacks(&scratch, "-- ./app gigantic", UNNAMED)
        .assert_said(&["/tmp/perf-", "limit of 128 MiB"]);
    assert_stacks(&scratch, "-- ./app fifo", UNNAMED).assert_said(&["cannot read /tmp/perf-"]);
}

#[test]
fn a_map_older_than_its_process_is_not_believed() {
    assert_stacks(&Scratch::new(FRAMED), "-- ./app stale", UNNAMED);
}
