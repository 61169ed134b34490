//! What becomes of a command that `record` launches, and what the terminal shows meanwhile.

use std::path::Path;

use nix::sys::signal::Signal;

use crate::harness::Scratch;
use crate::harness::programs::{CHAIN, CHAIN_PATTERN, CHAIN_STACKS};
use crate::harness::scripts::OWN_CGROUP;

#[test]
fn exit_status_is_the_commands_and_a_profile_is_written_all_the_same() {
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 128 + 9)] {
        let scratch = Scratch::new("");
        let outcome = scratch.expect(status, &format!("$RECORD -- sh -c '{script}'"));
        scratch.recording(&outcome);
    }
}

#[test]
fn standard_streams_are_the_commands() {
    let outcome =
        Scratch::new("").run("printf 'in and out' | $RECORD -- sh -c 'cat; echo complaint >&2'");
    assert_eq!(outcome.stdout, "in and out");
    assert!(
        outcome.stderr.lines().any(|line| line == "complaint"),
        "{outcome:?}"
    );
}

#[test]
fn command_inherits_no_descriptor_limit_or_signal_setting_of_the_profilers() {
    let scratch = Scratch::new("echo 'ls /proc/self/fd; cat /proc/self/limits' >show");
    for command in ["sh show", "grep ^Sig[BI] /proc/self/status"] {
        let plain = scratch.output(&format!("ulimit -Sn 900; {command}"));
        let profiled = scratch.output(&format!("ulimit -Sn 900; $RECORD -- {command}"));
        assert_eq!(profiled, plain);
    }
}

#[test]
fn duration_stops_the_command_and_counts_as_success() {
    let scratch = Scratch::new(CHAIN);
    let recording = scratch.record("-d 1", "env BURN_SECONDS=900 ./app");
    assert!(recording.count(CHAIN_PATTERN) > 0, "{recording}");
    let pid = recording.pids("app").pop_first().unwrap();
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
}

#[test]
fn interrupt_and_termination_are_passed_on_and_leave_a_profile() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let scratch = Scratch::new(CHAIN);
        let mut profiler = scratch.start(
            "exec env --default-signal $RECORD -- sh -c './app; echo burnt; exec sleep 900'",
        );
        profiler.await_text("burnt");
        profiler.signal(signal);
        scratch
            .recording(&profiler.finish().expect_status(128 + signal as i32))
            .assert_stacks(CHAIN_STACKS);
    }
}

#[test]
fn commands_cgroup_lies_below_ours_and_is_removed_even_if_a_child_lingers() {
    let scratch = Scratch::new("mkfifo hold");
    let ours = scratch.output(OWN_CGROUP);
    let mut job = scratch.start(&format!(
        "$RECORD -- sh -c '{OWN_CGROUP} >cgroup; cat hold &'; echo recorded; cat >hold"
    ));
    job.await_text("recorded");
    let theirs = scratch.read("cgroup");
    assert_eq!(
        Path::new(theirs.trim()).parent(),
        Some(Path::new(ours.trim()))
    );
    assert!(!Path::new(theirs.trim()).exists());
    job.finish()
        .expect_status(0)
        .assert_said(&["its child", "runs on", "-p"]);
}

#[test]
fn summary_gives_samples_completeness_hottest_functions_and_files() {
    let outcome = Scratch::new(CHAIN).run("$RECORD -- ./app");
    outcome.assert_said(&["samples", "% of stacks complete"]);
    outcome.assert_said(&["%", "inner"]);
    outcome.assert_said(&["wrote", "out.folded", "out.pb.gz"]);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn summary_gives_the_reason_for_cuts() {
    let outcome = Scratch::new("$CC -DSIZE=1 $SRC/deep.c -o app").run("$RECORD -- ./app 2000");
    outcome.assert_said(&["cut", "over 1024 frames"]);
}

#[test]
fn progress_shows_on_a_terminal_and_not_on_a_pipe() {
    let scratch = Scratch::new("");
    // The command runs until the progress has been seen.
    let command = "sh -c 'until [ -e seen ]; do sleep 0.1; done'";
    let script = format!("stty cols 100 rows 30; $RECORD -- {command}");
    scratch.write("on_terminal", &script);
    let mut on_terminal = scratch.start_until(
        "unspool: recording, ",
        "TERM=xterm script -qec 'sh on_terminal' /dev/null",
    );
    scratch.write("seen", "");
    on_terminal.await_text("wrote");
    on_terminal.finish().expect_status(0);

    let piped = scratch.output("TERM=xterm $RECORD -- sleep 1 2>&1 | cat");
    assert!(piped.contains("wrote"), "{piped:?}");
    assert!(!piped.contains("recording, "), "{piped:?}");
    assert!(!piped.contains(['\x1b', '\r']), "{piped:?}");
}

#[test]
fn quit_is_for_the_command_and_does_not_end_the_recording() {
    let scratch = Scratch::new(CHAIN);
    let mut profiler = scratch.start(
        "exec $RECORD -- sh -c 'trap \"echo dumped\" QUIT; echo ready; read a; read b; ./app'",
    );
    profiler.await_text("ready");
    profiler.signal(Signal::SIGQUIT);
    profiler.await_text("dumped");
    scratch
        .finish_recording(profiler)
        .assert_stacks(CHAIN_STACKS);
}
