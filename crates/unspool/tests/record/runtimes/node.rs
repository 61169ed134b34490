//! Node with no flag, against its own stack traces and against programs whose calls are known.

use std::collections::BTreeSet;

use unspool_profile::Line;

use super::callers::{assert_true_callers, assert_true_callers_of_handler};
use super::releases::assert_each;
use crate::harness::scripts::{KERNEL, USER, toolchain};
use crate::harness::{Recording, Scratch};

const RELEASES: &[&str] = &["20", "22", "24", "25", "26"];
const HOT: &str = "_start;...;(anonymous:1) (known.js)*;heat (known.js)*;hot (known.js)*";
const COLD: &str = "_start;...;(anonymous:1) (known.js)_[j];cold (known.js)_[j];*{1,9};\
                    addon_relay;napi_call_function;*{1,9};calledBack (known.js)_[j];\
                    *ArrayForEach*;leaf (known.js)_[j];*{1,9};addon_spin;spin";

fn prepare(prefix: &str) -> Scratch {
    Scratch::new(&format!(
        "$CC -shared -fPIC -DADDON -I {prefix}/include/node $SRC/runtimes/native.c -o native.node"
    ))
}

#[track_caller]
fn assert_known_stacks(recording: &Recording) {
    let hot = recording.through("hot (known.js)*");
    assert!(hot.count(HOT) >= 200.max(hot.samples() * 8 / 10), "{hot}");
    let spinning = recording.through("spin");
    assert!(
        spinning.count(COLD) >= 50.max(spinning.samples() * 9 / 10),
        "{spinning}"
    );
    assert!(
        recording.cut() <= 2 + recording.samples() / 100,
        "{recording}"
    );
}

fn check_addon(prefix: &str) {
    let scratch = prepare(prefix);
    for walker in [KERNEL, USER] {
        let outcome = scratch.run(&format!(
            "$RECORD {walker} -- {prefix}/bin/node $SRC/runtimes/known.js"
        ));
        assert!(!outcome.stderr.contains("--perf"), "{}", outcome.stderr);
        assert_known_stacks(&scratch.recording(&outcome));
    }
}

/// A frame of `tiers.js`, as that prints its own.
fn as_v8_shows(line: &Line) -> Option<String> {
    let is_own = line.file.as_deref()?.ends_with("tiers.js");
    let number = line.line.map_or("?".into(), |number| number.to_string());
    is_own.then(|| format!("{}:{number}", line.function))
}

fn check_tiers(prefix: &str) {
    let scratch = prepare(prefix);
    let outcome = scratch.run(&format!(
        "$RECORD -- {prefix}/bin/node --allow-natives-syntax --sparkplug $SRC/runtimes/tiers.js"
    ));
    // V8 prints a line of its own if it has no Maglev.
    let printed = outcome.stdout.lines().filter(|line| line.contains(';'));
    let truth: BTreeSet<_> = printed.map(String::from).collect();
    assert_eq!(truth.len(), 4, "{}", outcome.stdout);
    let recording = scratch.recording(&outcome);
    let mut stacks = recording.source_stacks("spin", &["[javascript]"], as_v8_shows);
    // A function that was sampled before V8 had made its table of lines has none for a moment.
    stacks.retain(|stack| !stack.contains('?'));
    assert_eq!(stacks, truth, "{recording}");
}

fn check_calls(prefix: &str) {
    let scratch = Scratch::new("");
    for (walker, thread) in [(KERNEL, ""), (KERNEL, "worker"), (USER, "")] {
        let command = format!("{prefix}/bin/node $SRC/runtimes/calls.js 900 {thread}");
        let recording = scratch.record(&format!("{walker} -F 1999"), &command);
        assert_true_callers(&recording, 500);
        for frame in [
            "run_wasm_outer_loop (*",
            r"RegExp: ^(a+|b)*",
            "run_sorting_order (*",
        ] {
            assert!(
                recording.through(frame).samples() > 0,
                "no {frame} in {recording}"
            );
        }
    }
}

fn check_handler(prefix: &str) {
    let command = format!("{prefix}/bin/node $SRC/runtimes/calls.js 1500");
    assert_true_callers_of_handler(&Scratch::new(""), &command);
}

fn check_reuse(prefix: &str) {
    let command =
        format!("{prefix}/bin/node --expose-gc --stress-compaction $SRC/runtimes/reuse.js 1200");
    let recording = Scratch::new("").record("-F 2999", &command);
    let count = |caller, callee| {
        recording.count(&format!("...;calls_{caller}*;...;{callee} (reuse.js)*;..."))
    };
    assert!(
        count("odd", "odd") >= 50 && count("even", "even") >= 50,
        "{recording}"
    );
    for (caller, callee) in [("odd", "even"), ("even", "odd")] {
        let calls = recording.through(&format!("calls_{caller}*"));
        let wrong = calls.through(&format!("{callee} (reuse.js)*"));
        assert_eq!(wrong.samples(), 0, "{wrong}");
    }
}

#[test]
fn javascript_is_named_through_builtins_and_an_addon() {
    check_addon(&toolchain("node-24"));
}

#[test]
fn every_tier_has_the_functions_and_lines_of_v8s_own_stack_trace() {
    check_tiers(&toolchain("node-24"));
}

#[test]
fn short_calls_have_their_true_callers_through_webassembly_and_in_a_worker() {
    check_calls(&toolchain("node-24"));
}

#[test]
fn a_signal_handler_has_the_functions_that_it_interrupted() {
    check_handler(&toolchain("node-24"));
}

#[test]
fn a_function_that_is_collected_or_moved_lends_no_name() {
    check_reuse(&toolchain("node-24"));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_node_has_its_true_stacks() {
    for check in [
        check_addon,
        check_tiers,
        check_calls,
        check_handler,
        check_reuse,
    ] {
        assert_each("node", RELEASES, check);
    }
}

#[test]
fn a_running_node_in_a_container_is_read_on_attaching() {
    let prefix = toolchain("node-24");
    let scratch = prepare(&prefix);
    let command = format!("unshare -fmp --mount-proc {prefix}/bin/node $SRC/runtimes/known.js");
    assert_known_stacks(&scratch.attach("", vec![scratch.start_gated(&command)]));
}

#[test]
fn baseline_code_of_a_module_is_named_in_the_first_samples_after_attaching() {
    let scratch = Scratch::new("");
    scratch.write(
        "an app.mjs",
        "import fs from 'node:fs';
        function spin() { let sum = 0; for (let i = 0; i < 1e5; i++) sum ^= i; return sum; }
        function middle() { return spin() + 1; }
        function outer() { return middle() + 1; }
        for (let i = 0; i < 500; i++) outer();
        console.log('ready');
        fs.readFileSync(0);
        for (const end = process.cpuUsage().user + 8e5; process.cpuUsage().user < end; ) outer();
        setTimeout(() => {}, 1000);",
    );
    let command = format!(
        "{}/bin/node --no-opt --no-maglev 'an app.mjs'",
        toolchain("node-24")
    );
    for walker in [KERNEL, USER] {
        let recording = scratch.attach(walker, vec![scratch.start_gated(&command)]);
        let spinning = recording.through("spin (an app.mjs)*");
        let exact =
            spinning.count("...;outer (an app.mjs)*;middle (an app.mjs)*;spin (an app.mjs)*;...");
        assert!(
            exact >= 200.max(spinning.samples() * 99 / 100),
            "{recording}"
        );
    }
}

#[test]
fn a_release_that_is_not_understood_says_so_once_and_keeps_its_perf_map() {
    let prefix = toolchain("node-24");
    let scratch = prepare(&prefix);
    // Node writes its map to `/tmp`, so it gets one of its own.
    let outcome = scratch.run(&format!(
        "library=$(ls {prefix}/lib/libnode.so.*)
        LC_ALL=C sed 's/v8dbg_TaggedSize\\x00/v8dbg_TaggedGone\\x00/' $library >$(basename $library)
        $RECORD -- unshare -m sh $SRC/runtimes/own_tmp.sh env LD_PRELOAD=/tmp/$(basename $library) \
            {prefix}/bin/node --perf-basic-prof --no-turbo-inlining $SRC/runtimes/known.js"
    ));
    outcome.assert_said_once("unspool reads the V8 of Node");
    let recording = scratch.recording(&outcome);
    assert!(
        recording.count("_start;...;hot (known.js)_[j]") >= 200,
        "{recording}"
    );
}
