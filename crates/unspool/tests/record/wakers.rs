//! Who ends a wait, and what it is for, against programs in which that is known.

use crate::harness::scripts::{USER, toolchain};
use crate::harness::{Recording, Scratch, assert_in_order};

const WAKERS: &str = "$CC -g $SRC/wakers.c -o app";

/// Checks that all the time for which `function` was blocked has `waker`.
#[track_caller]
fn assert_waker(recording: &Recording, function: &str, waker: &str) {
    let blocked = recording.labelled(function, "wait=blocked");
    let by_waker = recording.labelled(function, &format!("wait=blocked waker={waker}"));
    // A page fault on the way may have blocked it too.
    let labels = recording.labels_in(function);
    assert!(
        by_waker > 0 && by_waker >= blocked / 10 * 9,
        "{function} has {labels:#?}"
    );
}

pub(crate) fn assert_wakers(recording: &Recording) {
    assert_waker(recording, "take_lock", "holder");
    assert_waker(recording, "nap", "[timer]");
    assert_waker(recording, "fetch", "server");
}

#[test]
fn a_wait_has_its_waker_and_the_report_has_the_stack_that_released_a_lock() {
    let scratch = Scratch::new(WAKERS);
    let recording = scratch.record("--off-cpu", "./app");
    assert_wakers(&recording);
    let holder = recording
        .profile
        .threads
        .iter()
        .find(|thread| thread.name == "holder");
    assert!(recording.labelled("take_lock", &format!("waker_tid={}", holder.unwrap().tid)) > 0);

    let report = scratch.output("unspool report -n 0 out.pb.gz");
    let parts = [
        "waits on locks",
        "take_lock (wakers.c:",
        "released by holder",
        "pthread_mutex_unlock",
        "slow_update (wakers.c:21)",
        "other waits for threads",
        "fetch (wakers.c:",
        "woken by server",
        "reply (wakers.c:27)",
    ];
    assert_in_order(&report, &parts);

    // The sum of this and a copy without the wakers' stacks has one for only half of each wait.
    let mut bare = recording.profile.clone();
    for sample in &mut bare.samples {
        let mut labels = bare.label_sets[sample.labels].clone();
        labels.remove("waker_stack");
        sample.labels = bare.label_sets.intern(labels);
    }
    let mut file = std::fs::File::create(scratch.path("bare.pb.gz")).unwrap();
    unspool_profile::Format::Pprof
        .write(&bare, &mut file)
        .unwrap();
    let report = scratch.output("unspool report out.pb.gz bare.pb.gz --focus take_lock");
    assert_in_order(&report, &["slow_update", "% where no stack was taken"]);
}

#[test]
fn a_lock_that_a_pool_shares_is_one_row_with_each_stack_that_releases_it() {
    let scratch = Scratch::new("$CC -g $SRC/pool.c -o app");
    let recording = scratch.record("--off-cpu", "./app");
    let report = scratch.output("unspool report -n 0 --focus take_turn out.pb.gz");
    assert_eq!(report.matches("released by").count(), 1, "{report}");
    assert_in_order(
        &report,
        &["released by pool-", " others, ", "hold_", "% in\n", "hold_"],
    );

    let json = scratch.output("unspool report --json --focus take_turn out.pb.gz");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    let total = json["handovers"][0]["total"].as_u64().unwrap();
    let blocked = recording.labelled("take_turn", "wait=blocked");
    assert!(total >= blocked / 10 * 9, "{json}");

    let mistyped = scratch.run("unspool report --where wait=runable out.pb.gz");
    mistyped.assert_said(&[
        "no sample of the profile has wait=runable",
        "blocked, runnable",
    ]);
}

#[test]
fn a_lock_of_pythons_is_still_one_when_the_runtime_is_folded_away() {
    let scratch = Scratch::new(
        "echo 'import threading
gate = threading.Lock(); gate.acquire(); threading.Timer(0.3, gate.release).start()
def enter(): gate.acquire()
enter()' >app.py",
    );
    scratch.record("--off-cpu", "/usr/bin/python3 app.py");
    for option in ["", "--fold-runtime"] {
        let report = scratch.output(&format!("unspool report out.pb.gz {option}"));
        let (_, locks) = report.split_once("waits on locks").expect(&report);
        let table = locks.split("\n\n").next().unwrap();
        assert!(table.contains("enter (app.py:3)"), "{report}");
    }
}

#[test]
fn a_waker_that_is_not_recorded_has_a_name_and_no_stack() {
    let scratch = Scratch::new(&format!(
        "{WAKERS}; mkfifo input; cp $(command -v cat) feeder"
    ));
    let mut feeder = scratch.start("exec ./feeder >input");
    let target = scratch.start_gated("./app <input");
    let profiler = scratch.start_recording(&format!("--wall -p {}", target.pid()));
    feeder.release();
    let recording = scratch.finish_recording(profiler);
    assert_waker(&recording, "read_input", "feeder");
    let mut sets = recording.labels_in("read_input").into_keys();
    assert!(sets.all(|labels| !labels.contains_key("waker_stack")));
}

#[test]
fn time_without_a_cpu_is_what_the_scheduler_says_and_is_not_blocked() {
    let scratch = Scratch::new(WAKERS);
    for walker in ["", USER] {
        let outcome = scratch.run(&format!("$RECORD --off-cpu {walker} -- ./app"));
        let recording = scratch.recording(&outcome);
        let by_scheduler: u64 = outcome.stdout.trim().parse().unwrap();
        let runnable = recording.labelled("crowd_and_tell", "wait=runnable");
        // The scheduler also counts the time before a thread first runs, and we the time after it has read that.
        let is_near = runnable > by_scheduler / 2 && runnable < 2 * by_scheduler;
        assert!(is_near, "{runnable} and not {by_scheduler}: {recording}");
        assert_eq!(
            recording.labelled("crowd", "wait=blocked"),
            0,
            "{recording}"
        );
    }
}

#[test]
fn a_wait_for_the_gil_is_named_and_has_the_thread_that_held_it() {
    let scratch = Scratch::new("cp $SRC/runtimes/gil.py .");
    for prefix in [
        "/usr",
        &toolchain("python-3.9"),
        &toolchain("numpy"),
        &toolchain("python-3.15"),
    ] {
        let recording = scratch.record("--off-cpu", &format!("{prefix}/bin/python3 gil.py"));
        let for_gil = recording.labelled("starved", "wait=gil");
        let held_by_hog = recording.labelled("starved", "wait=gil waker=hog");
        let labels = recording.labels_in("starved");
        assert!(
            held_by_hog > 20_000 && held_by_hog >= for_gil / 10 * 9,
            "{prefix}: {labels:#?}"
        );
        let named = recording.count("...;starved (gil.py);...;[waiting for the GIL]");
        assert!(named >= for_gil, "{recording}");
        assert_eq!(recording.labelled("rests", "wait=gil"), 0, "{recording}");
        let report = scratch.output("unspool report out.pb.gz");
        assert_in_order(&report, &["starved (gil.py:18), for the GIL, held by hog"]);
    }
}
