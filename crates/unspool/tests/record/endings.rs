//! What is said, and what is left, when a command crashes or the profiler is signalled or killed.

use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::attach::OWN_CGROUP;
use crate::harness::{Job, Scratch};
use crate::walkers::{AS_NOBODY, COPY_PROFILER};

/// A command with a child, and what must be gone afterwards.
struct Running {
    profiler: Job,
    pids: Vec<i32>,
    cgroup: PathBuf,
}

impl Running {
    /// The command runs `first`, and then starts its child.
    fn start(scratch: &Scratch, profiler: &str, first: &str) -> Self {
        let script = format!("{first}\nsleep 600 & echo $$ $! $({OWN_CGROUP}) ready; wait");
        std::fs::write(scratch.path("command"), script).unwrap();
        let mut profiler = scratch.start(&format!("exec {profiler} -- sh command"));
        profiler.await_text("ready");
        let [printed, _] = profiler.printed();
        let words: Vec<_> = printed.split(' ').collect();
        Self {
            profiler,
            pids: words[..2].iter().map(|pid| pid.parse().unwrap()).collect(),
            cgroup: words[2].into(),
        }
    }
}

fn is_running(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !status.contains("State:\tZ"))
}

#[test]
fn a_crash_or_failure_of_the_command_is_said_and_only_an_exit_is_its_own_end() {
    let scratch =
        Scratch::new("echo 'int main(void) { return *(volatile int *)0; }' | $CC -x c - -o crash");
    for (command, status, said, ran_to_end) in [
        ("./crash", 139, "the command crashed with SIGSEGV", false),
        ("sh -c './crash; exit'", 139, "crashed with SIGSEGV", false),
        (
            "sh -c 'kill -KILL $$'",
            137,
            "the command was killed by SIGKILL",
            false,
        ),
        (
            "sh -c 'exit 3'",
            3,
            "the command failed with status 3",
            true,
        ),
    ] {
        let outcome = scratch
            .start(&format!("ulimit -c 0; $RECORD -- {command}"))
            .finish()
            .expect_status(status);
        outcome.assert_said(&[said]);
        assert_eq!(
            scratch.recording(outcome).profile.ran_to_end,
            ran_to_end,
            "{command}"
        );
    }
    for (arguments, ran_to_end) in [("-d 60 -- true", true), ("-d 0.1 -- sleep 600", false)] {
        let outcome = scratch.run(&format!("$RECORD {arguments}"));
        assert!(!outcome.stderr.contains("the command"), "{outcome:?}");
        assert_eq!(
            scratch.recording(outcome).profile.ran_to_end,
            ran_to_end,
            "{arguments}"
        );
    }
}

#[test]
fn every_signal_that_would_kill_us_leaves_a_profile_and_nothing_else() {
    use libc::{
        SIGCHLD, SIGCONT, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG,
        SIGWINCH,
    };
    let not_fatal = [
        SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
    ];
    // A shell's background job ignores the last two, so they take a grace period; the next test has
    // that.
    let left_out = [SIGKILL, SIGINT, SIGQUIT];
    let scratch = Scratch::new("");
    for number in (1..32).chain([libc::SIGRTMIN(), libc::SIGRTMAX()]) {
        if not_fatal.contains(&number) || left_out.contains(&number) {
            continue;
        }
        let Running {
            profiler,
            pids,
            cgroup,
        } = Running::start(&scratch, "env --default-signal $RECORD --no-symbols", "");
        assert!(cgroup.exists());
        scratch.run(&format!("rm -f out.*; kill -{number} {}", profiler.pid()));
        let recording = scratch.recording(profiler.finish().expect_status(128 + number));
        assert!(!recording.profile.ran_to_end);
        assert!(
            !cgroup.exists() && !pids.into_iter().any(is_running),
            "signal {number}"
        );
    }
}

#[test]
fn processes_that_ignore_the_signal_are_ended_too_even_without_a_cgroup() {
    let cases = [
        ("$RECORD", "trap '' TERM", Signal::SIGTERM, 137),
        ("$RECORD", "", Signal::SIGINT, 130),
        ("$RECORD", "ulimit -c 0", Signal::SIGQUIT, 131),
        (AS_NOBODY, "", Signal::SIGINT, 130),
        ("unspool agent --data data", "", Signal::SIGUSR1, 138),
    ];
    // All at once, so that their grace periods overlap.
    let mut started = Vec::new();
    for (profiler, first, signal, status) in cases {
        let scratch = Scratch::new(if profiler == AS_NOBODY {
            COPY_PROFILER
        } else {
            ""
        });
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
        "exec {AS_NOBODY} -- sh -c '(sleep 600 & echo $!); echo ready; cat'"
    ));
    profiler.await_text("ready");
    profiler.signal(Signal::SIGTERM);
    let outcome = profiler.finish();
    assert!(
        !is_running(outcome.stdout.lines().next().unwrap().parse().unwrap()),
        "{outcome:?}"
    );
}

#[test]
fn a_signal_that_nohup_ignores_ends_nothing() {
    let scratch = Scratch::new("");
    let mut profiler = scratch.start("exec nohup $RECORD -- sh -c 'echo ready; cat'");
    profiler.await_text("ready");
    profiler.signal(Signal::SIGHUP);
    assert!(
        scratch
            .recording(profiler.finish().expect_status(0))
            .profile
            .ran_to_end
    );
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
        kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    }

    // From another pid namespace, the live run's pid means nothing.
    scratch.run("unshare --pid --fork --mount-proc $RECORD -- true");
    let members = std::fs::read_to_string(Path::new(&live.cgroup).join("cgroup.procs")).unwrap();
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
