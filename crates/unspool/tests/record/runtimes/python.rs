//! CPython, against what `sys._current_frames()` says of the same moment.

use std::collections::BTreeSet;

use super::python_frames::as_python_prints;
use super::releases::assert_each;
use crate::harness::scripts::{USER, toolchain};
use crate::harness::{Outcome, Recording, Scratch};

const NATIVE: &str =
    "$CC -shared -fPIC $SRC/runtimes/native.c -o native.so; cp $SRC/runtimes/*.py .";
/// How many ways `known.py` has to reach C.
const WAYS: usize = 7;

#[track_caller]
fn assert_agrees_with_python(recording: &Recording, printed: &str) {
    let truth: BTreeSet<_> = printed.lines().map(String::from).collect();
    assert_eq!(truth.len(), WAYS, "{printed}");
    let mut stacks =
        recording.source_stacks("spin", &["[python]"], |line| Some(as_python_prints(line)));
    // The samples that have no Python frame at all are counted below.
    stacks.remove("");
    assert_eq!(stacks, truth, "{recording}");

    let order = "_start;...;<module> (known.py);...;called_back (known.py);*{1,20};relay;\
                 *{1,20};*<lambda> (known.py);*{1,20};leaf (known.py);*{1,20};spin";
    assert!(
        recording.count(order) >= 30,
        "{}",
        recording.through("relay")
    );
    let spinning = recording.through("spin");
    assert_eq!(spinning.cut(), 0, "{spinning}");
    // In the forked child, the watcher writes to the pages of the very frames that are being sampled.
    // A page is unmapped while the kernel copies it, and about one run in 200 has a sample just then.
    let unreplaced = spinning.through("_PyEval_EvalFrameDefault*");
    assert_eq!(unreplaced.through("*.py)").samples(), 0, "{unreplaced}");
    assert!(
        unreplaced.samples() <= recording.stat("interpreter_unread").min(2),
        "{unreplaced}"
    );
    assert!(
        recording.cut() + recording.stat("interpreter_unread") <= 2 + recording.samples() / 50,
        "{recording}"
    );
}

/// Records a command that runs `known.py`, and compares the stacks with what that prints.
#[track_caller]
fn assert_command_agrees(scratch: &Scratch, command: &str) {
    let outcome = scratch.run(&format!("$RECORD -- {command}"));
    assert_agrees_with_python(&scratch.recording(&outcome), &outcome.stdout);
}

/// The samples in which a function of `reuse.py` whose name ends in one of `digits` calls `callee`.
fn count_calls(recording: &Recording, digits: &str, callee: &str) -> u64 {
    let pattern = |digit| format!("...;n*{digit} (made.py);*{{0,9}};{callee} (reuse.py);...");
    digits
        .chars()
        .map(|digit| recording.count(&pattern(digit)))
        .sum()
}

fn check(prefix: &str) {
    let scratch = Scratch::new(NATIVE);
    assert_command_agrees(&scratch, &format!("{prefix}/bin/python3 known.py"));

    let named = scratch.record("", &format!("{prefix}/bin/python3 names.py"));
    for name in [
        "a name that is long, and é一",
        "a subclass with many attributes",
    ] {
        assert!(
            named.thread(name).through("spin").samples() >= 50,
            "{named}"
        );
    }

    const EVEN: &str = "02468";
    const ODD: &str = "13579";
    let reused = scratch.record("-F 2999", &format!("{prefix}/bin/python3 reuse.py"));
    assert!(count_calls(&reused, EVEN, "c0") >= 200, "{reused}");
    assert!(count_calls(&reused, ODD, "c1") >= 200, "{reused}");
    assert_eq!(count_calls(&reused, EVEN, "c1"), 0, "{reused}");
    assert_eq!(count_calls(&reused, ODD, "c0"), 0, "{reused}");
}

#[test]
fn debians_stripped_python_has_its_true_stacks() {
    check("/usr");
}

#[test]
fn the_oldest_and_newest_releases_have_their_true_stacks() {
    assert_each("python", &["3.9", "3.15"], check);
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_python_has_its_true_stacks_or_one_note() {
    assert_each(
        "python",
        &[
            "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15",
        ],
        check,
    );
    assert_each(
        "python",
        &["3.9", "3.10", "3.12", "3.13", "3.14"],
        check_shared_and_stripped,
    );
    assert_each("python", &["3.13", "3.14", "3.15"], check_jit);
    assert_each(
        "python",
        &["3.9", "3.10", "3.12", "3.14t", "3.15"],
        check_user_walker,
    );
    assert_each("python", &["3.8"], |prefix| {
        let scratch = Scratch::new(NATIVE);
        let outcome = scratch.run(&format!("$RECORD -- {prefix}/bin/python3 known.py"));
        outcome.assert_said_once("is shown by its native frames");
        assert_native_frames_only(&scratch, outcome);
    });
}

fn assert_native_frames_only(scratch: &Scratch, outcome: Outcome) {
    let recording = scratch.recording(&outcome);
    assert_eq!(recording.through("*.py)").samples(), 0, "{recording}");
    assert!(
        recording.count("...;_PyEval_EvalFrameDefault*;...;spin") >= 100,
        "{recording}"
    );
}

fn check_shared_and_stripped(prefix: &str) {
    let scratch = Scratch::new(&format!(
        "{NATIVE}; library=$(ls {prefix}/lib/libpython3.*.so.1.0)
        strip $library -o $(basename $library)
        echo 'int Py_BytesMain(int, char **);
            int main(int count, char **words) {{ return Py_BytesMain(count, words); }}' >main.c
        $CC main.c libpython3.* -Wl,-rpath,$PWD -o embedder"
    ));
    assert_command_agrees(
        &scratch,
        &format!("env PYTHONHOME={prefix} ./embedder known.py"),
    );
}

#[test]
fn a_stripped_libpython_is_read_in_any_program() {
    check_shared_and_stripped(&toolchain("python-3.9"));
}

#[test]
fn a_running_python_in_a_virtual_environment_is_read_on_attaching() {
    let scratch = Scratch::new(&format!(
        "{NATIVE}; /usr/bin/python3 -m venv --without-pip --copies env"
    ));
    let recording = scratch.attach(
        "",
        vec![scratch.start_gated("env/bin/python known.py >printed")],
    );
    assert_agrees_with_python(&recording, &scratch.read("printed"));
}

#[test]
fn a_python_that_only_its_container_can_see_is_read() {
    assert_command_agrees(
        &Scratch::new(NATIVE),
        "unshare -fmp --mount-proc sh -ec 'mount -t tmpfs none /mnt
        cp /usr/bin/python3 /mnt/service; PYTHONHOME=/usr /mnt/service known.py'",
    );
}

#[test]
fn a_stack_past_the_limit_keeps_its_innermost_frames_and_says_so() {
    let script = "import ctypes, sys; sys.setrecursionlimit(9999)
def down(n): return down(n - 1) if n else ctypes.CDLL(\"./native.so\").spin()
down(3000)";
    let spinning = Scratch::new(NATIVE)
        .record("", &format!("/usr/bin/python3 -c '{script}'"))
        .through("spin");
    let stack = "[truncated: over 1024 frames];down (<string>){1024};*{1,20};spin";
    spinning.assert_all_match(30, &[stack]);
}

fn check_user_walker(prefix: &str) {
    let scratch = Scratch::new(NATIVE);
    let outcome = scratch.run(&format!(
        "BURN_SECONDS=1.5 $RECORD {USER} -- {prefix}/bin/python3 known.py"
    ));
    let recording = scratch.recording(&outcome);
    let stacks =
        recording.source_stacks("spin", &["[python]"], |line| Some(as_python_prints(line)));
    let is_found = |truth: &&str| stacks.contains(*truth);
    // A busy machine may leave too little time to read a thread often enough.
    assert!(
        outcome.stdout.lines().filter(is_found).count() >= WAYS / 2,
        "{stacks:?}"
    );
    // Any other has lost its innermost frames, and perhaps the line of the last that it has. Or it is
    // deeper than the copy of the stack, and has lost its outermost.
    for stack in &stacks {
        let outer = stack.rsplit_once(':').map_or("", |(outer, _)| outer);
        assert!(
            outcome.stdout.lines().any(|truth| truth.starts_with(outer)
                || truth
                    .rsplit_once(':')
                    .is_some_and(|(rest, _)| rest.ends_with(outer))),
            "{stack}"
        );
    }

    let turns = scratch.record(USER, &format!("{prefix}/bin/python3 turns.py"));
    assert!(turns.through("main (turns.py)").samples() >= 50, "{turns}");
    // Either may pass for settled before it has first been seen to end.
    let wrong = turns.count("...;summing (turns.py);...;*crc32*;...")
        + turns.count("...;checking (turns.py);...;*factorial*;...");
    assert!(100 * wrong <= 3 * turns.samples(), "{turns}");
}

#[test]
fn the_user_walker_has_the_frames_that_last_and_leaves_out_those_that_do_not() {
    check_user_walker("/usr");
}

fn check_jit(prefix: &str) {
    let script = "import time
def leaf(x): return len(str(x))
def hot():
    for x in range(100000): leaf(x)
while time.thread_time() < 0.6: hot()";
    let recording = Scratch::new("").record(
        "",
        &format!("env PYTHON_JIT=1 {prefix}/bin/python3 -c '{script}'"),
    );
    let compiled = recording.through("Python JIT*");
    compiled.assert_at_least(
        200,
        &["_start;...;<module> (<string>);*{0,3};Python JIT*;..."],
    );
    assert!(50 * recording.cut() <= recording.samples(), "{recording}");
}

#[test]
fn code_from_the_jit_has_its_python_callers() {
    check_jit(&toolchain("python-3.15"));
}

/// `version` is a value of `Py_Version`.
fn assert_impostor_gets_one_note(version: &str, words: &str) {
    let scratch = Scratch::new(&format!(
        "$CC -rdynamic -DPYTHON={version} $SRC/runtimes/impostor.c -o python"
    ));
    let outcome = scratch.run("BURN_SECONDS=0.8 $RECORD -- ./python");
    outcome.assert_said_once("is shown by its native frames");
    outcome.assert_said(&[words, "is shown by its native frames"]);
    assert!(
        scratch
            .recording(&outcome)
            .count("START;main;_PyEval_EvalFrameDefault")
            >= 100
    );
}

#[test]
fn a_release_or_a_build_that_is_not_understood_says_so_once() {
    assert_impostor_gets_one_note("0x036300f0", "Python 3.99");
    assert_impostor_gets_one_note("0x030c00f0", "a build of Python 3.12");
}

#[test]
fn numpy_shows_python_then_native_then_kernel_frames() {
    let command = format!("{}/bin/python3 $SRC/runtimes/arrays.py", toolchain("numpy"));
    let recording = Scratch::new("").record("", &command);
    println!(
        "{} of {} stacks are cut",
        recording.cut(),
        recording.samples()
    );
    assert!(100 * recording.cut() <= recording.samples(), "{recording}");
    for pattern in [
        "multiply (arrays.py);...;*gemm*;...",
        "order (arrays.py);*{0,9};sort (fromnumeric.py);...;array_sort*;...",
        "allocate (arrays.py);*{0,9};ones (numeric.py);*{1,20};asm_exc_page_fault_[k]",
    ] {
        assert!(
            recording.count(&format!(
                "_start;...;<module> (arrays.py);*{{0,9}};{pattern}"
            )) >= 5,
            "{pattern}: {recording}"
        );
    }
}
