//! What becomes of a command that `record` launches, and what the terminal shows meanwhile.

use std::path::Path;

use nix::sys::signal::Signal;

use crate::attach::OWN_CGROUP;
use crate::harness::{CHAIN, CHAIN_STACKS, Scratch};

#[test]
fn exit_status_is_the_commands_and_a_profile_is_written_all_the_same() {
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 128 + 9)] {
        let scratch = Scratch::new("");
        scratch.recording(
            scratch
                .start(&format!("$RECORD -- sh -c '{script}'"))
                .finish()
                .expect_status(status),
        );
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
        let [plain, profiled] = ["", "$RECORD --"]
            .map(|prefix| scratch.run(&format!("ulimit -Sn 900; {prefix} {command}")));
        assert_eq!(profiled.stdout, plain.stdout);
    }
}

#[test]
fn duration_stops_the_command_and_counts_as_success() {
    let scratch = Scratch::new(CHAIN);
    let recording = scratch.record("-d 1", "env BURN_SECONDS=900 ./app");
    assert!(recording.count(CHAIN_STACKS[0].1) > 0, "{recording}");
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
            .recording(profiler.finish().expect_status(128 + signal as i32))
            .assert_stacks(CHAIN_STACKS);
    }
}

#[test]
fn commands_cgroup_lies_below_ours_and_is_removed_even_if_a_child_lingers() {
    let scratch = Scratch::new("mkfifo hold");
    let ours = scratch.run(OWN_CGROUP).stdout;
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
    let scratch = Scratch::new(CHAIN);
    let mut on_terminal =
        scratch.start("TERM=xterm script -qec 'stty cols 100 rows 30; $RECORD -- ./app' /dev/null");
    on_terminal.await_text("wrote");
    let shown = on_terminal.finish().expect_status(0).stdout;
    assert!(shown.contains("unspool: recording, "), "{shown:?}");
    let piped = scratch.run("TERM=xterm $RECORD -- ./app 2>&1 | cat").stdout;
    assert!(
        piped.contains("wrote")
            && !piped.contains("recording, ")
            && !piped.contains(['\x1b', '\r']),
        "{piped:?}"
    );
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
        .recording(profiler.finish().expect_status(0))
        .assert_stacks(CHAIN_STACKS);
}
