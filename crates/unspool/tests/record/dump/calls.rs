//! A system call that a thread is blocked in ends as it would have.

use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER};
use crate::harness::{Job, Scratch, assert_in_order, await_that};

const BUILD: &str = "$CC -pthread $SRC/dump/blocked.c -o blocked";
const WHOLE: &str = "returned 3145728";

/// Waits until the program that `job` has started sleeps with no signal pending, and gives its pid.
fn await_blocked(scratch: &Scratch, job: &Job) -> String {
    let pid = job.stdout().split(' ').next().unwrap().to_owned();
    await_that("it is blocked", || {
        let status = scratch.output(&format!("cat /proc/{pid}/task/*/status"));
        status.matches("State:\tS").count() == 2
            && status.matches("ShdPnd:\t0000000000000000").count() == 2
    });
    pid
}

#[test]
fn a_dump_leaves_a_blocked_write_whole() {
    let scratch = Scratch::new(&format!("{BUILD}; {COPY_PROFILER}"));
    let job = scratch.start_until("ready", &format!("exec {AS_NOBODY} ./blocked write"));
    let pid = await_blocked(&scratch, &job);
    for wrapper in ["", AS_NOBODY] {
        let text = scratch.output(&format!("{wrapper} ./unspool dump -p {pid}"));
        assert_in_order(&text, &["sleeping in write", "transfer"]);
    }
    assert_in_order(&job.finish().expect_status(0).stdout, &[WHOLE]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn ignored_signals_leave_the_writes_of_a_traced_command_whole() {
    let scratch = Scratch::new(BUILD);
    for call in ["write", "writev", "send", "sendmsg"] {
        let job = scratch.start_until("ready", &format!("exec unspool dump -- ./blocked {call}"));
        for signal in ["CHLD", "WINCH", "URG"] {
            scratch.run(&format!(
                "kill -s {signal} {}",
                await_blocked(&scratch, &job)
            ));
        }
        await_blocked(&scratch, &job);
        assert_in_order(&job.finish().expect_status(0).stdout, &[WHOLE]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_wait_of_a_traced_command_times_out_while_ignored_signals_keep_coming() {
    let scratch = Scratch::new(BUILD);
    let job = scratch.start_until("ready", "exec unspool dump -- ./blocked epoll_wait");
    let pid = job.stdout().split(' ').next().unwrap().to_owned();
    scratch.run(&format!("while kill -s WINCH {pid}; do sleep 0.05; done"));
    assert_in_order(&job.finish().expect_status(0).stdout, &["returned 0"]);
}

#[test]
fn a_command_ignores_sigpipe_if_we_did() {
    let scratch = Scratch::new("");
    for trap in ["trap '' PIPE", ":"] {
        let ignored =
            |wrapper| scratch.output(&format!("{trap}; {wrapper} grep SigIgn /proc/self/status"));
        assert_eq!(ignored("unspool dump --"), ignored(""));
        assert_eq!(ignored("$RECORD --"), ignored(""));
    }
}
