//! `--off-cpu` and `--wall`, against the program's own clock.

use crate::harness::{KERNEL, Recording, Scratch, USER, WALKERS};
use crate::runtimes::toolchain;

const WAITS: &str = "$CC $SRC/waits.c -o app";

/// With the microseconds that it spent in `sleep_short`, `sleep_long` and `work`.
fn record(scratch: &Scratch, options: &str, how: &str) -> (Recording, [u64; 3]) {
    let outcome = scratch.run(&format!("$RECORD {options} -- ./app {how}"));
    let spent: Vec<_> = outcome
        .stdout
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    (scratch.recording(outcome), spent.try_into().unwrap())
}

#[track_caller]
fn assert_near(recording: &Recording, pattern: &str, truth: u64) {
    let found = recording.count(pattern);
    assert!(
        found.abs_diff(truth) <= truth / 10,
        "{found} where {truth} is true of {pattern}: {recording}"
    );
}

#[test]
fn sleeps_are_weighted_by_the_microseconds_that_they_took() {
    let scratch = Scratch::new(WAITS);
    for walker in WALKERS {
        let (recording, [short, long, _]) =
            record(&scratch, &format!("--off-cpu {walker}"), "calm");
        assert_near(
            &recording,
            "START;main;sleep_short;...;do_nanosleep_[k]",
            short,
        );
        assert_near(
            &recording,
            "START;main;sleep_long;...;do_nanosleep_[k]",
            long,
        );
        assert!(
            recording
                .profile
                .samples
                .iter()
                .all(|sample| recording.profile.is_waiting(sample))
        );
        assert_eq!(
            recording.profile.measures,
            [unspool_profile::Measure::time("off-cpu")]
        );
    }
}

#[test]
fn wall_time_has_running_and_waiting_in_one_unit() {
    let scratch = Scratch::new(WAITS);
    for walker in WALKERS {
        let (recording, [short, long, work]) =
            record(&scratch, &format!("--wall {walker}"), "calm");
        assert_near(&recording, "START;main;sleep_short;...", short);
        assert_near(&recording, "START;main;sleep_long;...", long);
        assert_near(&recording, "START;main;work;...", work);
        assert!(
            recording
                .profile
                .samples
                .iter()
                .any(|sample| !recording.profile.is_waiting(sample))
        );
    }
}

#[test]
fn a_storm_of_switches_is_thinned_and_the_other_waits_keep_their_time() {
    let (recording, [short, long, _]) = record(
        &Scratch::new(WAITS),
        &format!("--off-cpu {KERNEL}"),
        "storm",
    );
    assert!(
        recording.stat("waits") >= 50_000
            && recording.stat("samples") <= recording.stat("waits") / 2,
        "{recording}"
    );
    assert_near(&recording, "START;main;sleep_short;...", short);
    assert_near(&recording, "START;main;sleep_long;...", long);
    assert!(
        recording
            .count("START;main;storm;...")
            .min(recording.count("THREAD;echo;..."))
            > 0,
        "{recording}"
    );
}

#[test]
fn a_wait_that_outlasts_the_recording_at_both_ends_has_all_of_its_time() {
    let scratch = Scratch::new(WAITS);
    let target = scratch.start_gated("./app stand");
    let attach = |walker| {
        let recording = scratch.recording(scratch.run(&format!(
            "$RECORD --off-cpu {walker} -d 1 -p {}",
            target.pid()
        )));
        (recording.profile.duration.as_micros() as u64, recording)
    };
    let (length, recording) = attach(KERNEL);
    assert_near(&recording, "START;main;stands;*pause*;*_[k]{1,9}", length);
    assert_near(&recording, "THREAD;stands;*pause*;*_[k]{1,9}", length);
    // Only BPF can read a waiting thread's frame pointer.
    let (length, recording) = attach(USER);
    assert_near(
        &recording,
        "[truncated: register not recovered];stands;*pause*",
        2 * length,
    );
}

#[test]
fn a_python_that_was_waiting_already_shows_its_own_frames() {
    let script = "import signal\ndef idle(_): print('ready', flush=True); signal.pause()\nsorted([1], key=idle)";
    let scratch = Scratch::new(&format!("echo \"{script}\" >idle.py"));
    for prefix in [
        "/usr".into(),
        toolchain("python-3.9"),
        toolchain("python-3.14"),
    ] {
        let target = scratch.start_gated(&format!("{prefix}/bin/python3 idle.py"));
        let until_paused = format!(
            "until grep -q '^34 ' /proc/{}/syscall; do sleep 0.01; done",
            target.pid()
        );
        let recording = scratch.recording(scratch.run(&format!(
            "{until_paused}; $RECORD --wall -d 0.2 -p {}",
            target.pid()
        )));
        let found =
            recording.count("_start;...;<module> (idle.py);*{1,12};idle (idle.py);*{0,9};*pause*");
        assert_eq!(found, recording.samples().max(1), "{recording}");
    }
}

#[test]
fn a_main_thread_that_has_exited_is_not_waiting() {
    let source = "#include <pthread.h>\n#include <unistd.h>\nvoid *idle(void *_) { pause(); return 0; }
        int main() { pthread_t other; pthread_create(&other, 0, idle, 0); write(1, \"ready\", 5); pthread_exit(0); }";
    let scratch = Scratch::new(&format!("echo '{source}' | gcc -w -xc - -o app"));
    let target = scratch.start_gated("./app");
    let script = format!(
        "until grep -q zombie /proc/{0}/status; do sleep 0.01; done; $RECORD --wall -d 0.2 -p {0}",
        target.pid()
    );
    let recording = scratch.recording(scratch.run(&script));
    assert_eq!(
        recording.count("THREAD;idle;..."),
        recording.samples().max(1),
        "{recording}"
    );
}
