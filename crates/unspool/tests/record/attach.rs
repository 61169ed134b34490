//! Targets that are already running: `-p` and `--cgroup`.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::programs::{
    BEFORE_EXEC, BLUE, CHAIN, CHAIN_PATTERN, CHAIN_STACKS, FORK, FORK_STACKS, MAIN_EXITS,
    MAIN_EXITS_STACKS, RED, THREAD_EXEC,
};
use crate::harness::scripts::{KERNEL, WALKERS};
use crate::harness::{Cgroup, Scratch, assert_known_stacks_on_attaching};

#[test]
fn several_pids_are_recorded_until_the_last_exits_and_no_other_process_is() {
    let scratch = Scratch::new(&format!("colours red blue; {CHAIN}"));
    let _bystander = scratch.start_endless();
    for walker in WALKERS {
        let targets = vec![scratch.start_gated("./red"), scratch.start_gated("./blue")];
        let pids: Vec<_> = targets
            .iter()
            .map(|target| target.pid().as_raw() as u32)
            .collect();
        let recording = scratch.attach(walker, targets);
        recording.assert_stacks(&[RED, BLUE]);
        let threads = &recording.profile.threads;
        assert!(
            threads.iter().all(|thread| pids.contains(&thread.pid)),
            "{threads:?}"
        );
    }
}

#[test]
fn child_started_after_attaching_is_followed() {
    assert_known_stacks_on_attaching(FORK, "./app", FORK_STACKS);
}

#[test]
fn thread_and_exec_after_attaching_are_followed() {
    assert_known_stacks_on_attaching(THREAD_EXEC, "./app ./red", &[BEFORE_EXEC, RED]);
}

#[test]
fn process_whose_main_thread_has_gone_can_be_attached_to() {
    assert_known_stacks_on_attaching(MAIN_EXITS, "./app", MAIN_EXITS_STACKS);
}

#[test]
fn cgroup_is_recorded_with_those_below_it_until_it_empties_and_no_other_process_is() {
    let scratch = Scratch::new(&format!("colours red blue; {CHAIN}"));
    let cgroup = Cgroup::new(&scratch);
    let _bystander = scratch.start_endless();
    for walker in WALKERS {
        let resident = scratch.start_gated("./red");
        let newcomer = scratch.start_gated("./blue");
        cgroup.add("inner", &resident);
        let profiler = scratch.start_recording(&format!("{walker} --cgroup $(readlink group)"));
        cgroup.add(".", &newcomer);
        for target in [resident, newcomer] {
            target.finish().expect_status(0);
        }
        let recording = scratch.finish_recording(profiler);
        recording.assert_stacks(&[RED, BLUE]);
        assert_eq!(recording.thread("app").samples(), 0, "{recording}");
    }
}

#[test]
fn a_target_that_never_runs_loses_no_sample() {
    let scratch = Scratch::new(CHAIN);
    let mut target = scratch.start_gated("./app");
    target.await_asleep();
    let outcome = scratch.run(&format!(
        "$RECORD {KERNEL} -F 9999 -d 1 -p {}",
        target.pid()
    ));
    outcome.assert_said(&["used no CPU time"]);
    assert_eq!(scratch.recording(&outcome).stat("lost"), 0);
}

#[test]
fn duration_ends_the_recording_and_leaves_the_target_running() {
    let scratch = Scratch::new(CHAIN);
    let mut target = scratch.start_endless();
    let recording = scratch.run_recording(&format!("$RECORD -d 500ms -p {}", target.pid()));
    // The target's share of that time depends on the machine's load.
    recording.assert_at_least(1, &[CHAIN_PATTERN]);
    assert!(recording.profile.duration >= Duration::from_millis(500));
    assert!(target.is_running());
}

#[test]
fn interrupt_and_termination_each_leave_a_profile_and_the_target_running() {
    let scratch = Scratch::new(CHAIN);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut target = scratch.start("read line || ./app; echo burnt; exec sleep 600");
        let profiler = scratch.start_recording(&format!("-p {}", target.pid()));
        target.release();
        target.await_text("burnt");
        profiler.signal(signal);
        scratch
            .finish_recording(profiler)
            .assert_stacks(CHAIN_STACKS);
        assert!(target.is_running());
    }
}

#[test]
fn samples_dropped_at_the_very_end_are_counted() {
    let scratch = Scratch::new(CHAIN);
    let target = scratch.start_gated("./app");
    let profiler = scratch.start_recording(&format!("--walker user -p {}", target.pid()));
    profiler.signal(Signal::SIGSTOP);
    target.finish().expect_status(0);
    profiler.signal(Signal::SIGCONT);
    let recording = scratch.finish_recording(profiler);
    let lost = recording.stat("lost");
    assert!(lost > 0, "{recording}");
    let accounted = recording.samples() + lost;
    assert!(accounted >= recording.stat("due") * 3 / 4, "{recording}");
}
