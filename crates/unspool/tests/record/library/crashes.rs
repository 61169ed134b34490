//! The crash handler, against the source of `crashes.cc` and against how that dies without it.

use nix::sys::signal::Signal;

use super::support::{HOST, numbers};
use crate::harness::{Scratch, assert_in_order};

const BUILD: &str = "$CXX -g -pthread $DIR/crashes.cc";

/// The number of the line of `crashes.cc` that has `text`.
fn line_of(text: &str) -> usize {
    let source = include_str!("../programs/library/crashes.cc");
    1 + source.lines().position(|line| line.contains(text)).unwrap()
}

/// What the report of each way to die has, in that order.
pub(super) fn expectations() -> Vec<(&'static str, Vec<String>)> {
    let store = format!("crashes.cc:{}\n    fault at ", line_of("// the store"));
    let call = format!("crashes.cc:{}\n#1  run at ", line_of("// the inlined call"));
    let ways: [(&str, &[&str]); 9] = [
        (
            "fault",
            &[
                "SIGSEGV at address 0x0 (address not mapped) in thread",
                "#0  store",
                "(inlined)",
                &store,
                &call,
                "main",
            ],
        ),
        (
            "overflow",
            &[
                "(stack overflow)",
                " p",
                " p",
                "those 2 frames repeat",
                "overflow at",
                "main",
            ],
        ),
        (
            "thread-overflow",
            &["(stack overflow)", "those 2 frames repeat", "overflow at"],
        ),
        ("together", &["SIGSEGV", "#0  store", "fault_together"]),
        ("abort", &["SIGABRT in thread", "abort", "run", "main"]),
        (
            "throw",
            &[
                "no luck",
                "SIGABRT",
                "__cxa_throw",
                "throw_error at",
                "main",
            ],
        ),
        (
            "null-call",
            &[
                "SIGSEGV at address 0x0",
                "#0  0x0\n#1  call_null at",
                "main",
            ],
        ),
        (
            "heap",
            &["unspool: SIG", "malloc", "corrupt_heap at", "main"],
        ),
        ("trap", &["unspool: SIG", "#0  run", "main"]),
    ];
    let own = |(way, parts): (&'static str, &[&str])| {
        (way, parts.iter().map(|&part| part.into()).collect())
    };
    ways.into_iter().map(own).collect()
}

/// `run` gives the status and the standard error of a program that dies in some way. That is
/// `crashes`, which has the handler, or `plain`, which has none.
pub(super) fn check_reports(run: impl Fn(&str, &str) -> (i32, String)) {
    for (way, parts) in expectations() {
        let (status, report) = run("crashes", way);
        assert!(
            status > 128 && status == run("plain", way).0,
            "{status}: {report}"
        );
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        assert_in_order(&report, &parts);
        assert_eq!(report.matches("unspool: ").count(), 1, "{report}");
        assert!(
            !report.contains("[truncated") && report.lines().count() < 40,
            "{report}"
        );
    }
}

/// `./crashes` is run after `prefix`.
fn check_crashes(scratch: &Scratch, prefix: &str) {
    check_reports(|program, way| {
        let prefix = if program == "plain" { "" } else { prefix };
        let outcome = scratch
            .start(&HOST.script(&format!("{prefix} ./{program} {way}")))
            .finish();
        (outcome.status, outcome.stderr)
    });
}

fn installed() -> Scratch {
    HOST.scratch(&format!("{BUILD} -DINSTALL -o crashes $SHARED"))
}

#[test]
fn a_program_that_is_not_rebuilt_reports_each_crash_and_dies_as_it_would_have() {
    let scratch = HOST.scratch(&format!("{BUILD} -o crashes; ln crashes plain"));
    let preload = "LD_PRELOAD=$LIB/libunspool.so";
    check_crashes(&scratch, &format!("UNSPOOL_CRASH_HANDLER=1 {preload}"));
    let outcome = scratch.expect(139, &HOST.script(&format!("{preload} ./crashes fault")));
    assert!(!outcome.stderr.contains("unspool"), "{outcome:?}");
}

#[test]
fn a_static_program_that_is_embedded_and_stripped_needs_no_file() {
    let scratch = HOST.scratch(&format!(
        "{BUILD} -static -o plain
        objcopy --strip-debug $LIB/libunspool.a libunspool.a
        {BUILD} -DINSTALL -static -o crashes $INCLUDE libunspool.a -Wl,--gc-sections 2>/dev/null
        unspool embed --strip crashes; mkdir empty"
    ));
    let without_proc = r#"unshare -m sh -c 'mount --bind empty /proc; exec "$@"' sh"#;
    check_crashes(&scratch, without_proc);
}

#[test]
fn an_earlier_handler_is_called_with_its_mask_and_may_recover() {
    let scratch = installed();
    let outcome = scratch.expect(42, "./crashes chain");
    assert_in_order(
        &outcome.stderr,
        &["SIGSEGV", "fault at", "earlier handler: 11 at (nil), 1 0"],
    );
    let outcome = scratch.expect(7, "./crashes recover");
    assert_in_order(
        &outcome.stderr,
        &["SIGSEGV", "fault at", "SIGSEGV", "fault at"],
    );
}

#[test]
fn a_damaged_stack_is_reported_as_far_as_it_is_true() {
    let outcome = installed().expect(139, "ulimit -c 0; ./crashes smash");
    assert_in_order(
        &outcome.stderr,
        &[
            "fault at",
            "#1  smash_stack at",
            "#2  run at",
            "[truncated: ",
        ],
    );
}

#[test]
fn threads_give_their_alternate_stacks_back() {
    installed().run("./crashes exiting-threads");
}

#[test]
fn a_signal_from_elsewhere_names_its_sender_and_still_kills() {
    let scratch = installed();
    let job = scratch.start_until("ready", "ulimit -c 0; GATE=1 exec ./crashes wait");
    job.signal(Signal::SIGBUS);
    let outcome = job.finish().expect_status(128 + Signal::SIGBUS as i32);
    outcome.assert_said(&[&format!("SIGBUS (sent by pid {})", std::process::id())]);
}

#[test]
fn the_core_dump_is_of_the_crash_and_not_of_the_handler() {
    let scratch = installed();
    let pattern = scratch.output("cat /proc/sys/kernel/core_pattern");
    assert!(!pattern.contains(['/', '|']), "core dumps go to {pattern}");
    scratch.expect(
        139,
        "mkdir cores; cd cores; ulimit -c unlimited; ../crashes fault",
    );
    assert_eq!(numbers(&scratch.output("ls cores | wc -l")), [1]);
    let shown = scratch.output("gdb -batch -ex 'p $_siginfo.si_code' -ex bt crashes cores/*");
    assert_in_order(
        &shown,
        &["$1 = 1", "#0 ", "store", "#1 ", "fault", "#2 ", "run"],
    );
}

#[test]
fn a_standard_error_that_is_closed_or_never_read_changes_nothing() {
    let scratch = installed();
    scratch.write(
        "blocked.py",
        "import os, subprocess, sys
reader, writer = os.pipe()
os.set_blocking(writer, False)
try:
    while True: os.write(writer, b'x' * 4096)
except BlockingIOError: os.set_blocking(writer, True)
if sys.argv[1] == 'closed': os.close(reader)
print(subprocess.run(['./crashes', 'fault'], stderr=writer).returncode)",
    );
    for state in ["closed", "full"] {
        assert_eq!(
            scratch.output(&format!("ulimit -c 0; python3 blocked.py {state}")),
            "-11\n"
        );
    }
}

#[test]
fn frames_that_cannot_be_named_at_once_are_named_later_from_the_text() {
    let scratch = installed();
    scratch.run("mkdir debug; cp crashes debug/; strip crashes; cp crashes 'odd in name+0x1'");
    // Under a limit of one process, no child can name them.
    let limited = "ulimit -c 0; setpriv --reuid 65533 prlimit --nproc=1 env LD_LIBRARY_PATH=.";
    scratch.run(&HOST.script("cp $LIB/libunspool.so ."));
    for (command, unnamed) in [
        ("ulimit -c 0; './odd in name+0x1'".to_owned(), "name+0x1+0x"),
        (
            format!("{limited} ./crashes"),
            "give this text to `unspool symbolize`",
        ),
    ] {
        let outcome = scratch.expect(139, &format!("{command} fault"));
        assert_in_order(&outcome.stderr, &["#0  /", " (build id "]);
        outcome.assert_said(&[unnamed]);
        let logged = outcome.stderr.replace('\n', "\r\nJan 01 app[7]: ");
        scratch.write("crash.log", &logged);
        let named = scratch.output("unspool symbolize --debug-dir debug crash.log");
        assert_in_order(
            &named,
            &expectations()[0]
                .1
                .iter()
                .map(|part| part.split('\n').next().unwrap())
                .collect::<Vec<_>>(),
        );
        assert_in_order(
            &named,
            &[
                "app[7]: #0  store",
                "app[7]:     fault at",
                "app[7]: #1  run at",
            ],
        );
    }
}
