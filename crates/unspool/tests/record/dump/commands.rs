//! `dump -- COMMAND` and `record -- COMMAND`, on a program that dies and has no handler.

use nix::sys::signal::Signal;

use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER, KERNEL};
use crate::harness::{Scratch, assert_in_order};

const BUILD: &str = "g++ $CFLAGS -g -pthread $SRC/library/crashes.cc -o crashes";

/// Each way to die, the status that a shell gives for it, and the parts of its stack.
const WAYS: [(&str, i32, &[&str]); 5] = [
    (
        "fault",
        139,
        &[
            "SIGSEGV",
            "#0  store",
            "(inlined)",
            "fault at",
            "run at",
            "main at",
        ],
    ),
    (
        "null-call",
        139,
        &["SIGSEGV", "#0  0x0\n#1  call_null at", "main at"],
    ),
    (
        "thread-overflow",
        139,
        &["SIGSEGV", "those 2 frames repeat"],
    ),
    (
        "throw",
        134,
        &["SIGABRT", "__cxa_throw", "throw_error", "main at"],
    ),
    ("divide", 136, &["SIGFPE", "#0  run at", "main at"]),
];

#[test]
fn a_command_that_dies_of_a_signal_has_its_threads_shown_and_keeps_its_status() {
    let scratch = Scratch::new(&format!("{BUILD}; {COPY_PROFILER}"));
    for (how, status, parts) in WAYS {
        let script = format!("ulimit -c 0; exec {AS_NOBODY} ./unspool dump -- ./crashes {how}");
        let outcome = scratch.expect(status, &script);
        assert_in_order(
            &outcome.stderr,
            &[&["1 thread, killed by "], parts].concat(),
        );
        assert_eq!(outcome.stdout, "");
    }
    let outcome = scratch.expect(
        139,
        "ulimit -c 0; exec unspool dump -- ./crashes thread-overflow",
    );
    assert_in_order(
        &outcome.stderr,
        &["2 threads\n", "killed by", "sleeping in futex", "main at"],
    );
}

#[test]
fn a_crash_of_a_child_is_shown_but_a_handled_signal_is_not() {
    let scratch = Scratch::new(BUILD);
    let outcome = scratch.expect(
        3,
        "ulimit -c 0; unspool dump -- sh -c './crashes fault || exit 3'",
    );
    assert_in_order(
        &outcome.stderr,
        &["\"crashes\"", "killed by SIGSEGV", "fault at"],
    );
    let outcome = scratch.expect(7, "unspool dump -- ./crashes recover");
    assert!(!outcome.stderr.contains("killed"), "{}", outcome.stderr);
    let outcome = scratch.run("echo one | unspool dump -- sh -c 'cat; yes | head -n 1'");
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("one\ny\n", ""));
}

#[test]
fn a_hung_command_shows_where_it_was_when_it_is_terminated() {
    let scratch = Scratch::new(BUILD);
    let mut job = scratch.start_gated("unspool dump -o out.folded -- ./crashes wait");
    job.signal(Signal::SIGTERM);
    job.await_text("main at");
    let outcome = job.finish().expect_status(143);
    assert_in_order(&outcome.stderr, &["killed by SIGTERM", "gate", "main at"]);
    scratch.assert_file_has("out.folded", ";main;run;gate");
}

#[test]
fn the_summary_of_a_recording_has_the_stack_of_a_crash_which_is_no_sample() {
    let scratch = Scratch::new(BUILD);
    for (how, status, parts) in WAYS {
        let script = format!("ulimit -c 0; exec $RECORD {KERNEL} -- ./crashes {how}");
        let outcome = scratch.expect(status, &script);
        assert_in_order(&outcome.stderr, parts);
        let recording = scratch.recording(&outcome);
        assert_eq!(recording.samples(), recording.stat("samples"));
    }
    let outcome = scratch.expect(7, "$RECORD -- ./crashes recover");
    assert!(!outcome.stderr.contains("#0"), "{}", outcome.stderr);
}

#[test]
fn the_dump_of_a_stripped_program_is_named_later_wherever_its_frames_are_in_a_log() {
    let scratch = Scratch::new(&format!(
        "{BUILD}; mkdir debug; cp crashes debug/; strip crashes"
    ));
    let dump = scratch
        .expect(139, "ulimit -c 0; unspool dump -- ./crashes fault")
        .stderr;
    let named = |log: &[u8]| {
        std::fs::write(scratch.path("log"), log).unwrap();
        scratch.run("unspool symbolize --debug-dir debug log >named");
        std::fs::read(scratch.path("named")).unwrap()
    };
    let whole = scratch
        .expect(139, "ulimit -c 0; unspool dump -- debug/crashes fault")
        .stderr;
    let own_lines = |text: &str| -> Vec<String> {
        text.lines()
            .filter(|line| line.contains("crashes.cc"))
            .map(String::from)
            .collect()
    };
    let later = String::from_utf8(named(dump.as_bytes())).unwrap();
    assert_eq!(
        (own_lines(&later).len(), own_lines(&later)),
        (4, own_lines(&whole))
    );

    let record = named(serde_json::json!({"trace": dump}).to_string().as_bytes());
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    let trace = record["trace"]
        .as_str()
        .unwrap()
        .replace("; fault", "\n    fault");
    assert_eq!(own_lines(&trace), own_lines(&whole));

    let others = b"\x1b[31mcaf\xe9\x1b[0m\r\n#1 of 3\n\nno end";
    assert_eq!(named(others), others);
    assert!(named(&[dump.as_bytes(), others].concat()).ends_with(others));
}

#[test]
fn the_user_walker_points_to_dump_after_a_crash_and_after_no_other_failure() {
    let scratch = Scratch::new(BUILD);
    for (command, status, is_crash) in [
        ("./crashes fault", 139, true),
        ("sh -c './crashes abort; exit $?'", 134, true),
        ("sh -c 'kill $$'", 143, false),
        ("false", 1, false),
    ] {
        let outcome = scratch.expect(
            status,
            &format!("ulimit -c 0; $RECORD --walker user -- {command}"),
        );
        assert_eq!(
            outcome.stderr.contains("`unspool dump -- COMMAND`"),
            is_crash,
            "{outcome:?}"
        );
    }
}
