//! Node, with each of the flags that make it publish its code.

use std::collections::BTreeSet;

use super::releases::assert_each;
use crate::harness::Scratch;
use crate::harness::scripts::toolchain;

const HOT: &str = "_start;...;(anonymous:1) (known.js)_[j];heat (known.js)_[j];hot (known.js)_[j]";
const COLD: &str = "_start;...;(anonymous:1) (known.js)_[j];cold (known.js)_[j];*{1,9};\
                    addon_relay;napi_call_function;*{1,9};calledBack (known.js)_[j];\
                    *ArrayForEach*;leaf (known.js)_[j];*{1,9};addon_spin;spin";

fn prepare(prefix: &str) -> Scratch {
    Scratch::new(&format!(
        "$CC -shared -fPIC -DADDON -I {prefix}/include/node $SRC/runtimes/native.c -o native.node"
    ))
}

/// Node writes its map to `/tmp`, so it gets one of its own.
fn command(prefix: &str, flags: &str) -> String {
    format!(
        "unshare -m sh $SRC/runtimes/own_tmp.sh {prefix}/bin/node {flags} \
            --no-turbo-inlining --no-concurrent-recompilation $SRC/runtimes/known.js"
    )
}

/// Checks the stacks that Node has under `flags`, and gives the lines that frames of `hot` have.
#[track_caller]
fn check_stacks(scratch: &Scratch, prefix: &str, flags: &str) -> BTreeSet<Option<u32>> {
    let outcome = scratch.run(&format!("$RECORD -- {}", command(prefix, flags)));
    assert!(!outcome.stderr.contains("no names"), "{}", outcome.stderr);
    let recording = scratch.recording(&outcome);
    let hot = recording.through("hot (known.js)_[j]");
    assert!(hot.count(HOT) >= 200.max(hot.samples() * 9 / 10), "{hot}");
    recording.through("spin").assert_all_match(50, &[COLD]);
    assert!(
        recording.cut() <= 2 + recording.samples() / 100,
        "{recording}"
    );

    let lines = recording
        .profile
        .frames
        .iter()
        .flat_map(|frame| &frame.lines);
    let in_hot = lines.filter(|line| line.function == "hot");
    in_hot.map(|line| line.line).collect()
}

fn check(prefix: &str) {
    let scratch = prepare(prefix);
    // A map has only the line where a function starts, which is not where its time goes.
    let lines = check_stacks(&scratch, prefix, "--perf-basic-prof");
    assert_eq!(lines, BTreeSet::from([None]));

    // `hot` has the lines from 4 to 8, and its loop is on line 6.
    let lines = check_stacks(
        &scratch,
        prefix,
        "--perf-prof --interpreted-frames-native-stack",
    );
    assert!(lines.contains(&Some(6)), "{lines:?}");
    assert!(
        lines.iter().flatten().all(|line| (4..=8).contains(line)),
        "{lines:?}"
    );

    // V8 leaves interpreted functions out of a jitdump.
    let outcome = scratch.run(&format!("$RECORD -- {}", command(prefix, "--perf-prof")));
    outcome.assert_said(&[
        "interpreted JavaScript",
        "--interpreted-frames-native-stack",
    ]);
    let recording = scratch.recording(&outcome);
    assert!(
        recording.count("_start;...;hot (known.js)_[j]") >= 200,
        "{recording}"
    );
}

#[test]
fn javascript_is_named_through_builtins_and_an_addon() {
    check(&toolchain("node-24"));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_node_has_its_true_stacks() {
    assert_each("node", &["20", "22", "24", "25", "26"], check);
}

#[test]
fn without_a_flag_the_stacks_are_whole_and_the_summary_names_the_flag() {
    let prefix = toolchain("node-24");
    let scratch = prepare(&prefix);
    let outcome = scratch.run(&format!("$RECORD -- {}", command(&prefix, "")));
    outcome.assert_said(&["JavaScript", "--perf-basic-prof"]);
    let spinning = scratch.recording(&outcome).through("spin");
    spinning.assert_all_match(50, &["_start;...;addon_relay;...;addon_spin;spin"]);
}
