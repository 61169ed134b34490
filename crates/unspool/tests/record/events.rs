//! `--event`, against programs that make known numbers of faults.

use unspool_profile::Measure;

use crate::harness::Scratch;
use crate::harness::programs::{CHAIN, CHAIN_PATTERN};
use crate::harness::scripts::WALKERS;

const EVENTS: &str = "$CC -DCALLS=1 $SRC/events.c -o app";

#[test]
fn a_frequency_is_said_not_to_apply_where_no_clock_samples() {
    let scratch = Scratch::new("");
    scratch
        .run("$RECORD -F 99 -e page-faults -- true")
        .assert_said(&["-F does not apply", "--period"]);
    scratch
        .run("$RECORD -F 99 --off-cpu -- true")
        .assert_said(&["-F does not apply", "--off-cpu"]);
    for options in ["-F 99 --wall", "--off-cpu"] {
        let outcome = scratch.run(&format!("$RECORD {options} -- true"));
        assert!(!outcome.stderr.contains("-F"), "{outcome:?}");
    }
}

#[test]
fn page_faults_are_counted_where_they_happen() {
    let scratch = Scratch::new(EVENTS);
    for walker in WALKERS {
        let recording = scratch.record(&format!("{walker} --event page-faults"), "./app");
        assert_eq!(recording.count("START;main;touch"), 400, "{recording}");
        assert_eq!(recording.profile.measures, [Measure::events("page-faults")]);
    }
}

#[test]
fn a_hardware_counter_is_sampled_if_perf_can_and_else_refused_by_name() {
    let scratch = Scratch::new(CHAIN);
    let counted = scratch.output("perf stat -x, -e instructions true 2>&1 || true");
    let outcome = scratch.start("$RECORD -e instructions -- ./app").finish();
    if counted.starts_with(|first: char| first.is_ascii_digit()) {
        let recording = scratch.recording(&outcome.expect_status(0));
        assert!(
            recording.count(CHAIN_PATTERN) > recording.samples() / 2,
            "{recording}"
        );
    } else {
        outcome
            .expect_status(1)
            .assert_said(&["instructions", "hardware counters"]);
    }
}

#[test]
fn an_event_that_cannot_be_had_is_refused_before_the_command_runs() {
    let scratch = Scratch::new(EVENTS);
    for (event, words) in [
        ("faults", &["no event called faults", "page-faults"][..]),
        ("uprobe:./app", &["uprobe:./app:parse"]),
        ("uprobe:./absent:f", &["./absent", "no such file"]),
        ("uprobe:./app:absent", &["absent", "no such function"]),
        ("uprobe:$SRC/events.c:probed", &["events.c", "ELF"]),
        ("uprobe:libc:strlen", &["strlen", "variant"]),
    ] {
        scratch
            .expect(1, &format!("$RECORD -e {event} -- touch ran"))
            .assert_said(words);
    }
    assert_eq!(scratch.files(), ["app"]);
}
