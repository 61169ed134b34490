//! `--off-cpu` and `--wall`, against the program's own clocks.
//!
//! No length of time is written here. A busy machine makes every wait longer, and the program
//! measures by how much.

use std::time::{Duration, Instant};

use unspool_profile::Measure;

use crate::harness::scripts::{KERNEL, USER, WALKERS, toolchain};
use crate::harness::{Bounds, Job, Recording, Scratch, Timings};

const WAITS: &str = "$CC $SRC/waits.c -o app";
const SLEEP_SHORT: &str = "START;main;sleep_short;...";
const SLEEP_LONG: &str = "START;main;sleep_long;...";

/// How far the length of a wait may be off, in percent. The program's clocks cannot see the switch.
const WAIT_TOLERANCE: u64 = 5;
/// The same for time on a CPU, which is only sampled.
const RUNNING_TOLERANCE: u64 = 10;

fn record(scratch: &Scratch, options: &str, how: &str) -> (Recording, Timings) {
    let outcome = scratch.run(&format!("$RECORD {options} -- ./app {how}"));
    (scratch.recording(&outcome), Timings::parse(&outcome.stdout))
}

#[track_caller]
fn assert_sleeps(recording: &Recording, timings: &Timings) {
    let Timings {
        sleep_short,
        sleep_long,
        ..
    } = timings;
    sleep_short.assert_hold(recording, SLEEP_SHORT, WAIT_TOLERANCE);
    sleep_long.assert_hold(recording, SLEEP_LONG, WAIT_TOLERANCE);
}

/// The microseconds that the profile marks as spent on a CPU.
fn running_time(recording: &Recording) -> u64 {
    let profile = &recording.profile;
    let samples = profile.samples.iter();
    let running = samples.filter(|sample| !profile.is_waiting(sample));
    running.map(|sample| profile.value(sample)).sum()
}

#[test]
fn sleeps_are_weighted_by_the_microseconds_that_they_took() {
    let scratch = Scratch::new(WAITS);
    for walker in WALKERS {
        let (recording, timings) = record(&scratch, &format!("--off-cpu {walker}"), "calm");
        assert_sleeps(&recording, &timings);
        let in_the_kernels_sleep = Bounds {
            least: timings.long_sleep_requested,
            most: timings.sleep_long.most,
        };
        let pattern = "START;main;sleep_long;...;do_nanosleep_[k]";
        in_the_kernels_sleep.assert_hold(&recording, pattern, WAIT_TOLERANCE);
        assert_eq!(running_time(&recording), 0);
        assert_eq!(recording.profile.measures, [Measure::time("off-cpu")]);
    }
}

#[test]
fn wall_time_has_running_and_waiting_in_one_unit() {
    let scratch = Scratch::new(WAITS);
    for walker in WALKERS {
        let (recording, timings) = record(&scratch, &format!("--wall {walker}"), "calm");
        assert_sleeps(&recording, &timings);
        let pattern = "START;main;work;...";
        timings
            .work
            .assert_hold(&recording, pattern, RUNNING_TOLERANCE);
        assert!(running_time(&recording) > 0);
    }
}

#[test]
fn a_storm_of_switches_is_thinned_and_the_other_waits_keep_their_time() {
    let options = format!("--off-cpu {KERNEL}");
    let (recording, timings) = record(&Scratch::new(WAITS), &options, "storm");
    let waits = recording.stat("waits");
    assert!(timings.switches >= 50_000, "{timings:?}");
    assert!(waits >= timings.switches, "{timings:?}: {recording}");
    assert!(recording.stat("samples") <= waits / 2, "{recording}");
    assert!(recording.count("START;main;storm;...") > 0, "{recording}");
    assert!(recording.count("THREAD;echo;...") > 0, "{recording}");

    timings
        .sleep_long
        .assert_hold(&recording, SLEEP_LONG, WAIT_TOLERANCE);
    // A wait with no stack is given that of another of about its length. So where a busy machine
    // has made round trips as slow as a short sleep, either may be taken for the other. A sleep
    // that it has drawn out is like no other, and is counted as not sampled. Together, that
    // excuses no more than half of the sleeps.
    let not_sampled = recording.count("[truncated: wait not sampled]");
    let Bounds { least, most } = timings.sleep_short;
    let on_a_busy_machine = Bounds {
        least: least - (timings.slow_round_trips + not_sampled).min(least / 2),
        most: most + timings.slow_round_trips,
    };
    on_a_busy_machine.assert_hold(&recording, SLEEP_SHORT, WAIT_TOLERANCE);
}

/// Starts a program that says "ready" and then waits for ever, and returns once it does.
fn start_waiting(scratch: &Scratch, command: &str) -> Job {
    let mut target = scratch.start_gated(command);
    target.await_asleep();
    target
}

/// Records the waits of `target` for a second, and gives bounds for the time of `threads` threads
/// that never woke.
fn record_a_second(
    scratch: &Scratch,
    walker: &str,
    target: &Job,
    threads: u64,
) -> (Recording, Bounds) {
    let start = Instant::now();
    let script = format!("$RECORD --off-cpu {walker} -d 1 -p {}", target.pid());
    let recording = scratch.run_recording(&script);
    let duration = recording.profile.duration;
    assert!((Duration::from_secs(1)..=start.elapsed()).contains(&duration));
    let time = threads * duration.as_micros() as u64;
    let bounds = Bounds {
        least: time,
        most: time,
    };
    (recording, bounds)
}

#[test]
fn a_wait_that_outlasts_the_recording_at_both_ends_has_all_of_its_time() {
    let scratch = Scratch::new(WAITS);
    let target = start_waiting(&scratch, "./app stand");

    let (recording, one_thread) = record_a_second(&scratch, KERNEL, &target, 1);
    for root in ["START;main", "THREAD"] {
        let pattern = format!("{root};stands;*pause*;*_[k]{{1,9}}");
        one_thread.assert_hold(&recording, &pattern, WAIT_TOLERANCE);
    }

    // Only BPF can read a waiting thread's frame pointer.
    let (recording, both_threads) = record_a_second(&scratch, USER, &target, 2);
    let pattern = "[truncated: register not recovered];stands;*pause*";
    both_threads.assert_hold(&recording, pattern, WAIT_TOLERANCE);
}

fn record_briefly(scratch: &Scratch, target: &Job) -> Recording {
    scratch.run_recording(&format!("$RECORD --wall -d 0.2 -p {}", target.pid()))
}

#[test]
fn a_python_that_was_waiting_already_shows_its_own_frames() {
    let scratch = Scratch::new("cp $SRC/runtimes/idle.py .");
    let stack = "_start;...;<module> (idle.py);*{1,12};idle (idle.py);*{0,9};*pause*";
    for prefix in ["/usr", &toolchain("python-3.9"), &toolchain("python-3.14")] {
        let target = start_waiting(&scratch, &format!("{prefix}/bin/python3 idle.py"));
        record_briefly(&scratch, &target).assert_all_match(1, &[stack]);
    }
}

#[test]
fn a_main_thread_that_has_exited_is_not_waiting() {
    let scratch = Scratch::new("$CC $SRC/main_exits.c -o app");
    let target = start_waiting(&scratch, "./app");
    record_briefly(&scratch, &target).assert_all_match(1, &["THREAD;first;..."]);
}
