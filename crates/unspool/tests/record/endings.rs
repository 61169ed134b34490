//! What is said, and what is left, when a command crashes or the profiler is signalled or killed.

use std::fs;
use std::path::PathBuf;

use nix::libc::{SIGRTMAX, SIGRTMIN};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::scripts::{COPY_PROFILER, OWN_CGROUP, RECORD_AS_NOBODY};
use crate::harness::{Job, Scratch};

/// A profiler whose command has a child, and what must be gone afterwards.
struct Running {
    profiler: Job,
    /// Those of the command and its child.
    pids: [Pid; 2],
    cgroup: PathBuf,
}

impl Running {
    /// The command runs `first`, and then starts its child.
    fn start(scratch: &Scratch, profiler: &str, first: &str) -> Self {
        let script = format!("{first}\nsleep 600 & echo $$ $! $({OWN_CGROUP}) ready; wait");
        scratch.write("command", &script);
        let profiler = scratch.start_until("ready", &format!("exec {profiler} -- sh command"));
        let printed = profiler.stdout();
        let mut words = printed.split(' ');
        Self {
            profiler,
            pids: std::array::from_fn(|_| parse_pid(words.next().unwrap())),
            cgroup: words.next().unwrap().into(),
        }
    }
}

fn parse_pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap())
}

fn is_running(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

#[test]
fn a_command_that_a_signal_ends_is_said_to_have_crashed_and_has_not_run_to_its_end() {
    let scratch =
        Scratch::new("echo 'int main(void) { return *(volatile int *)0; }' | $CC -x c - -o crash");
    for (command, status, said) in [
        ("./crash", 139, "the command crashed with SIGSEGV"),
        ("sh -c './crash; exit'", 139, "crashed with SIGSEGV"),
        (
            "sh -c 'kill -KILL $$'",
            137,
            "the command was killed by SIGKILL",
        ),
    ] {
        let outcome = scratch.expect(status, &format!("ulimit -c 0; $RECORD -- {command}"));
        outcome.assert_said(&[said]);
        assert!(!scratch.recording(&outcome).profile.ran_to_end, "{command}");
    }
}

#[test]
fn a_command_that_fails_is_said_to_and_has_run_to_its_end() {
    let scratch = Scratch::new("");
    let outcome = scratch.expect(3, "$RECORD -- sh -c 'exit 3'");
    outcome.assert_said(&["the command failed with status 3"]);
    assert!(scratch.recording(&outcome).profile.ran_to_end);
}

#[test]
fn with_a_duration_a_command_has_run_to_its_end_only_if_it_exits_first() {
    let scratch = Scratch::new("");
    let ran_to_end = |arguments: &str| {
        let outcome = scratch.run(&format!("$RECORD {arguments}"));
        assert!(!outcome.stderr.contains("the command"), "{outcome:?}");
        scratch.recording(&outcome).profile.ran_to_end
    };
    assert!(ran_to_end("-d 600 -- true"));
    assert!(!ran_to_end("-d 0.1 -- sleep 600"));
}

/// The numbers of the signals that end a process unless it handles them, less the three below.
fn fatal_signals() -> Vec<i32> {
    use Signal::*;
    let not_fatal = [
        SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
    ];
    // Nothing can handle the first. A shell's background job ignores the other two, so they take a
    // grace period, which the next test covers.
    let left_out = [SIGKILL, SIGINT, SIGQUIT];
    let mut numbers = vec![SIGRTMIN(), SIGRTMAX()];
    for signal in Signal::iterator() {
        if !not_fatal.contains(&signal) && !left_out.contains(&signal) {
            numbers.push(signal as i32);
        }
    }
    numbers
}

#[test]
fn every_signal_that_would_kill_us_leaves_a_profile_and_nothing_else() {
    let scratch = Scratch::new("");
    for number in fatal_signals() {
        let running = Running::start(&scratch, "env --default-signal $RECORD --no-symbols", "");
        assert!(running.cgroup.exists());
        scratch.run(&format!(
            "rm -f out.*; kill -{number} {}",
            running.profiler.pid()
        ));
        let outcome = running.profiler.finish().expect_status(128 + number);
        assert!(!scratch.recording(&outcome).profile.ran_to_end);
        assert!(!running.cgroup.exists(), "signal {number}");
        assert!(!running.pids.into_iter().any(is_running), "signal {number}");
    }
}

#[test]
fn processes_that_ignore_the_signal_are_ended_too_even_without_a_cgroup() {
    let cases = [
        ("$RECORD", "trap '' TERM", Signal::SIGTERM, 137),
        ("$RECORD", "", Signal::SIGINT, 130),
        ("$RECORD", "ulimit -c 0", Signal::SIGQUIT, 131),
        (RECORD_AS_NOBODY, "", Signal::SIGINT, 130),
        ("unspool agent --data data", "", Signal::SIGUSR1, 138),
    ];
    // All at once, so that their grace periods overlap.
    let mut started = Vec::new();
    for (profiler, first, signal, status) in cases {
        let scratch = Scratch::new(COPY_PROFILER);
        let running = Running::start(&scratch, profiler, first);
        running.profiler.signal(signal);
        started.push((scratch, running, status));
    }
    for (_scratch, Running { profiler, pids, .. }, status) in started {
        let outcome = profiler.finish().expect_status(status);
        assert!(!pids.into_iter().any(is_running), "{outcome:?}");
    }
}

#[test]
fn an_orphan_is_ended_even_without_a_cgroup() {
    let scratch = Scratch::new(COPY_PROFILER);
    let mut profiler = scratch.start(&format!(
        "exec {RECORD_AS_NOBODY} -- sh -c '(sleep 600 & echo $!); echo ready; cat'"
    ));
    profiler.await_text("ready");
    profiler.signal(Signal::SIGTERM);
    let outcome = profiler.finish();
    let orphan = parse_pid(outcome.stdout.lines().next().unwrap());
    assert!(!is_running(orphan), "{outcome:?}");
}

#[test]
fn a_signal_that_nohup_ignores_ends_nothing() {
    let scratch = Scratch::new("");
    let mut profiler = scratch.start("exec nohup $RECORD -- sh -c 'echo ready; cat'");
    profiler.await_text("ready");
    profiler.signal(Signal::SIGHUP);
    assert!(scratch.finish_recording(profiler).profile.ran_to_end);
}

#[test]
fn a_later_run_removes_the_cgroup_of_a_killed_one_and_never_that_of_a_live_one() {
    let scratch = Scratch::new("");
    let live = Running::start(&scratch, "unspool record -o live.folded", "");
    let killed = Running::start(&scratch, "unspool record -o killed.folded", "");
    killed.profiler.signal(Signal::SIGKILL);
    killed.profiler.finish().expect_status(137);
    scratch.run("$RECORD -- true");
    assert!(!killed.cgroup.exists());
    for pid in killed.pids {
        assert!(is_running(pid));
        kill(pid, Signal::SIGKILL).unwrap();
    }

    // From another pid namespace, the live run's pid means nothing.
    scratch.run("unshare --pid --fork --mount-proc $RECORD -- true");
    let members = fs::read_to_string(live.cgroup.join("cgroup.procs")).unwrap();
    assert_eq!(members.lines().count(), 2);
    live.profiler.signal(Signal::SIGTERM);
    live.profiler.finish().expect_status(143);
}

#[test]
fn a_cgroup_with_no_lock_stays_while_its_maker_lives_but_not_for_a_later_process_with_that_pid() {
    Scratch::new(&format!(
        "now=$(python3 -c 'import time; print(format(time.monotonic_ns(), \"x\"))')
        living=$({OWN_CGROUP})/unspool-$$-$now; reused=$({OWN_CGROUP})/unspool-$$-1
        mkdir $living $reused; $RECORD -- true; rmdir $living; test ! -e $reused"
    ));
}

#[test]
fn a_later_run_removes_a_half_written_file_unless_its_writer_lives() {
    let scratch = Scratch::new(
        "echo half | tee .unspool-partial-killed .unspool-partial-living >.unspool-config",
    );
    scratch.run("flock .unspool-partial-living unspool record -o out.folded -- true");
    assert_eq!(
        scratch.files(),
        [".unspool-config", ".unspool-partial-living", "out.folded"]
    );
}
