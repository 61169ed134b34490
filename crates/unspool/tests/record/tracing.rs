//! `--event` with tracepoints, USDT probes and several events, against a program that makes known numbers of each.
//! Kprobes are tried in the guests.

use crate::harness::scripts::{AS_NOBODY, COPY_PROFILER, WALKERS};
use crate::harness::{Scratch, folded};

const MARKS: &str = "$CC $SRC/marks.c -o app";
const GETSID: &str = "tracepoint:syscalls:sys_enter_getsid";
const SOLD: &str = "usdt:./app:shop:sold";

#[test]
fn a_tracepoint_is_counted_in_the_targets_alone_and_charged_to_their_own_code() {
    let scratch = Scratch::new(MARKS);
    for walker in WALKERS {
        let target = scratch.start_gated("./app");
        let profiler =
            scratch.start_recording(&format!("{walker} -e {GETSID} -p {}", target.pid()));
        scratch.run("./app");
        target.finish().expect_status(0);
        let recording = scratch.finish_recording(profiler);
        assert_eq!(
            recording.count("START;main;often;asks;..."),
            50,
            "{recording}"
        );
        assert_eq!(recording.samples(), 55, "{recording}");
        assert_eq!(recording.profile.hottest(1)[0].name, "asks");
    }
}

#[test]
fn the_caller_of_exec_has_its_stack() {
    let recording = Scratch::new(MARKS).record("-e tracepoint:syscalls:sys_enter_execve", "./app");
    assert!(recording.count("START;main;replace;...") > 0, "{recording}");
    assert_eq!(recording.cut(), 0, "{recording}");
}

#[test]
fn a_format_that_has_only_the_first_event_says_so() {
    let scratch = Scratch::new(MARKS);
    let never = "tracepoint:syscalls:sys_enter_swapon";
    let outcome = scratch.run(&format!(
        "unspool record -e {never} -e {GETSID} -o out.folded -- ./app"
    ));
    outcome.assert_said(&["out.folded can hold only one", never, "no samples", GETSID]);
    let outcome = scratch.run(&format!(
        "$RECORD -e {GETSID} -e {never} -- ./app; unspool report out.pb.gz -o again.folded"
    ));
    for file in ["out.folded", "again.folded"] {
        outcome.assert_said_once(&format!("{file} can hold only one measure: {GETSID}."));
    }
}

#[test]
fn several_events_are_the_measures_of_one_profile() {
    let scratch = Scratch::new(MARKS);
    let events = [
        SOLD,
        GETSID,
        "uprobe:./app:asks",
        "page-faults",
        "cpu-clock",
    ];
    for walker in WALKERS {
        let outcome = scratch.run(&format!(
            "$RECORD {walker} -e {} -- ./app",
            events.join(" -e ")
        ));
        outcome.assert_said(&["42 hits of", SOLD]);
        outcome.assert_said(&["55 hits of", GETSID]);
        let measures = scratch.recording(&outcome).profile.measures;
        assert_eq!(
            Vec::from_iter(measures.iter().map(|measure| &measure.name)),
            events
        );

        let count = |event: &str, frames| {
            let stacks = scratch.output(&format!(
                "unspool report out.pb.gz --sample-type {event} -o -"
            ));
            folded::count(&stacks, frames)
        };
        assert_eq!(
            [count(SOLD, ";main;online "), count(SOLD, ";main;in_store ")],
            [30, 12]
        );
        assert_eq!(
            [count(GETSID, ";seldom;asks;"), count(events[2], ";asks ")],
            [5, 2]
        );
        assert!(count("page-faults", ";_dl_start") > 0 && count("cpu-clock", ";main") > 20_000);
    }
}

#[test]
fn the_order_of_events_does_not_matter_to_a_sum_or_a_comparison() {
    let scratch = Scratch::new(MARKS);
    scratch.run(&format!(
        "unspool record -e {SOLD} -e {GETSID} -o a.pb.gz -- ./app
        unspool record -e {GETSID} -e {SOLD} -o b.pb.gz -- ./app"
    ));
    let sum = scratch.output("unspool report a.pb.gz b.pb.gz -o -");
    assert_eq!(folded::count(&sum, ";main;online "), 60);
    let comparison = scratch.expect(0, "unspool diff a.pb.gz b.pb.gz --threshold 1");
    comparison.assert_said(&["this compares", SOLD, "--sample-type can also be", GETSID]);
}

#[test]
fn a_context_switch_is_charged_to_the_function_that_waits() {
    let scratch = Scratch::new("$CC -g $SRC/pool.c -o app");
    scratch.record("-e context-switches", "./app");
    let json = scratch.output("unspool report --json --focus hold_long out.pb.gz");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["functions"][0]["function"], "hold_long", "{json}");
}

#[test]
fn the_clock_as_an_event_compares_with_plain_samples() {
    let scratch = Scratch::new(MARKS);
    scratch.expect(
        0,
        "unspool record -o a.pb.gz -- ./app; unspool record -e cpu-clock -o b.pb.gz -- ./app
        unspool diff a.pb.gz b.pb.gz",
    );
}

#[test]
fn a_mistyped_event_is_refused_with_the_near_ones() {
    let scratch = Scratch::new(&format!("{MARKS}; {COPY_PROFILER}"));
    for (events, words) in [
        (
            "tracepoint:sched:sched_swich",
            "did you mean sched:sched_switch",
        ),
        ("sched:sched_switch", "write tracepoint:sched:sched_switch"),
        ("usdt:./app:shop:sol", "did you mean shop:sold?"),
        ("usdt:./app:x", "it has shop:sold"),
        ("usdt:true:shop:sold", "no USDT probes"),
        ("kprobe:vfs_raed", "vfs_read"),
        ("page-faults -e page-faults", "given twice"),
    ] {
        scratch
            .expect(1, &format!("$RECORD -e {events} -- touch ran"))
            .assert_said(&[words]);
    }
    let refused = scratch.expect(
        1,
        &format!("{AS_NOBODY} ./$RECORD -e {GETSID} -- touch ran"),
    );
    refused.assert_said(&["run with sudo"]);
    assert_eq!(scratch.files(), ["app", "unspool"]);
}
