//! CPython where its list of frames does not simply follow the native stack: thrown exceptions,
//! sub-interpreters and greenlets. The fixtures print what Python itself sees.

use std::collections::BTreeSet;

use super::python_frames::as_python_prints;
use super::releases::assert_each;
use crate::harness::scripts::toolchain;
use crate::harness::{Recording, Scratch};

const FIXTURES: &str = "cp $SRC/runtimes/*.py .";
const RELEASES: [&str; 9] = [
    "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15",
];
const LOST: &str = "[truncated: interpreter lost its callers]";

/// The whole recording, and the stacks that the script has printed.
fn run(prefix: &str, script: &str) -> (Recording, BTreeSet<String>) {
    let scratch = Scratch::new(FIXTURES);
    let outcome = scratch.run(&format!("$RECORD -F 2999 -- {prefix}/bin/python3 {script}"));
    let printed = outcome.stdout.lines().map(String::from).collect();
    (scratch.recording(&outcome), printed)
}

/// The stacks down to `leaf`, in the form that `witness.py` prints.
fn recorded_stacks(recording: &Recording) -> BTreeSet<String> {
    let burning = ["burn", "spend", "tick"];
    recording.source_stacks("burn", &["[python]"], |line| {
        if burning.contains(&line.function.as_str()) {
            return None;
        }
        Some(as_python_prints(line))
    })
}

/// The pattern of a stack that has these Python functions in this order, with only native frames
/// between them.
fn through(functions: &str) -> String {
    let frames: Vec<_> = functions
        .split(' ')
        .map(|function| format!("{function} (*.py)"))
        .collect();
    frames.join(";...;")
}

/// Checks that the samples in `burn` have the stacks of `patterns`, but for a few that are cut as
/// [`LOST`].
#[track_caller]
fn assert_only(recording: &Recording, patterns: &[String]) {
    let burning = recording.through("burn (witness.py)");
    let mut right = 0;
    for pattern in patterns {
        let count = burning.count(&format!(
            "{pattern};...;leaf (witness.py);...;burn (witness.py);..."
        ));
        assert!(count >= 20, "{count} samples in {pattern}: {burning}");
        right += count;
    }
    assert_eq!(
        right + burning.through(LOST).samples(),
        burning.samples(),
        "{burning}"
    );
    assert!(10 * right >= 9 * burning.samples(), "{burning}");
    // Only the innermost loop can be without a frame.
    assert_eq!(
        burning.count("...;_PyEval_EvalFrameDefault*;...;*.py);..."),
        0,
        "{burning}"
    );
    assert!(
        recording.stat("interpreter_unread") <= 2 + recording.samples() / 20,
        "{recording}"
    );
}

fn check_thrown(prefix: &str) {
    let (recording, printed) = run(prefix, "thrown.py");
    let ways = [
        &format!("by_throw {}innermost", "delegate ".repeat(12)),
        "by_close innermost",
        "by_contextlib *__exit__ managed delegate innermost",
        "by_nested_throw relay rethrower delegate delegate innermost",
        "by_cancel *_run_once outer middle inner",
        "by_asend_throw producer middle inner",
        "by_athrow task user resource middle inner",
    ];
    let ways = ways.map(|way| format!("_start;...;{}", through(&format!("<module> {way}"))));
    assert_only(&recording, &ways);

    // In 3.9, what Python sees ends at the last suspended frame. A cut stack does too.
    let recorded = recorded_stacks(&recording);
    assert!(!printed.is_empty());
    for seen in &printed {
        assert!(
            recorded.iter().any(|stack| stack.ends_with(seen)),
            "{seen} is not in {recorded:#?}"
        );
    }
    for stack in &recorded {
        assert!(
            printed.iter().any(|seen| stack.ends_with(seen)),
            "{stack} is not in {printed:#?}"
        );
    }
}

fn check_interpreters(prefix: &str) {
    let (recording, printed) = run(prefix, "interpreters.py");
    let ways = [
        format!("_start;...;{}", through("<module> main by_maker run work")),
        format!(
            "_start;...;{}",
            through("<module> main by_nesting run nest run work")
        ),
        format!("THREAD;...;{}", through("*_bootstrap by_another run work")),
        "_start;...;<module> (interpreters.py);*{0,4};main (interpreters.py);*{0,4};\
         leaf (witness.py)"
            .into(),
    ];
    let burning = recording.through("burn (witness.py)");
    let mut right = 0;
    for way in ways {
        let count = burning.count(&format!("{way};...;burn (witness.py);..."));
        assert!(count >= 20, "{count} samples in {way}: {burning}");
        right += count;
    }
    assert_eq!(right, burning.samples(), "{burning}");
    assert_eq!(recorded_stacks(&recording), printed, "{burning}");
    assert_eq!(
        burning.count("...;_PyEval_EvalFrameDefault*;...;*.py);..."),
        0,
        "{burning}"
    );
}

/// Both threads have been waiting since before the recording, so user space reads their frames.
fn check_waiting_interpreters(prefix: &str) {
    let scratch = Scratch::new(FIXTURES);
    let mut target = scratch.start_gated(&format!("{prefix}/bin/python3 interpreters.py"));
    target.await_asleep();
    let recording =
        scratch.run_recording(&format!("$RECORD --off-cpu -d 300ms -p {}", target.pid()));
    let worker = format!(
        "THREAD;...;{};...",
        through("*_bootstrap by_another run wait")
    );
    let maker = format!("_start;...;{};...", through("<module> main *join"));
    assert!(
        recording.count(&worker) > 0 && recording.count(&maker) > 0,
        "{recording}"
    );
    assert_eq!(
        recording.count(&format!("_start;...;{};...", through("wait"))),
        0,
        "{recording}"
    );
}

fn check_greenlets(prefix: &str) {
    let (recording, printed) = run(prefix, "greenlets.py");
    assert_eq!(recorded_stacks(&recording), printed, "{recording}");
    // A greenlet's stack is whole, and starts in the module that runs it.
    let ways = [
        format!("*{{1,8}};{}", through("first descend descend descend")),
        format!("*{{1,8}};{}", through("second")),
        format!("_start;...;{}", through("<module>")),
    ];
    assert_only(&recording, &ways);
    let burning = recording.through("burn (witness.py)");
    assert_eq!(burning.cut(), 0, "{burning}");
    // A loop with no frame is the leaf, and no frame is shown in its place.
    assert_eq!(
        burning.count("...;_PyEval_EvalFrameDefault*;*{3,99};_PyEval_EvalFrameDefault*;..."),
        0,
        "{burning}"
    );

    let bouncing = recording.through("bounce (greenlets.py)");
    assert!(bouncing.samples() > 0, "{recording}");
    assert_eq!(bouncing.through("_start").samples(), 0, "{bouncing}");
}

/// A release of each style of frames: 3.9, 3.10, 3.11, 3.12 and 3.14.
fn usual_releases() -> [String; 5] {
    [
        toolchain("python-3.9"),
        toolchain("greenlet-3.10"),
        "/usr".into(),
        toolchain("numpy"),
        toolchain("python-3.14"),
    ]
}

#[test]
fn an_exception_thrown_into_a_generator_has_the_frames_that_it_passed_and_the_thrower() {
    for prefix in usual_releases() {
        check_thrown(&prefix);
    }
}

#[test]
fn a_throw_with_no_python_thrower_has_every_generator_or_a_cut() {
    let whole = format!("THREAD;...;{};...", through("delegate delegate innermost"));
    let cut = format!("{LOST};{};...", through("delegate innermost"));
    for prefix in [&toolchain("python-3.9"), "/usr"] {
        let (recording, _) = run(prefix, "thrown.py by_c");
        let burning = recording.through("burn (witness.py)");
        burning.assert_all_match(20, &[&whole, &cut]);
    }
}

#[test]
fn a_thread_has_its_own_frames_in_every_interpreter_that_it_has_entered() {
    for prefix in usual_releases() {
        check_interpreters(&prefix);
    }
}

#[test]
fn a_thread_that_waits_in_a_sub_interpreter_has_its_own_frames() {
    for prefix in usual_releases() {
        check_waiting_interpreters(&prefix);
    }
}

#[test]
fn a_greenlet_has_its_own_frames_and_no_other_greenlets() {
    check_greenlets(&toolchain("greenlet-3.10"));
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_python_follows_throws_interpreters_and_greenlets() {
    assert_each("python", &RELEASES, |prefix| {
        check_thrown(prefix);
        check_interpreters(prefix);
        check_waiting_interpreters(prefix);
    });
    assert_each(
        "greenlet",
        &["3.9", "3.10", "3.11", "3.14"],
        check_greenlets,
    );
}
