//! A command, whose allocator the preloaded library wraps.

use nix::sys::signal::Signal;
use unspool_profile::Measure;

use super::truth::{self, ALLOCATORS, EXACT, MIB, assert_within, of};
use crate::harness::scripts::{COPY_PROFILER, RECORD_AS_NOBODY, USER};
use crate::harness::{Recording, Scratch, await_that};

const ENTRY_POINTS: &str = "$CC -fno-builtin $SRC/heap/entry_points.c -o app";
const TRAFFIC: &str = "$CC $SRC/heap/traffic.c -o app";

#[track_caller]
fn assert_everything(recording: &Recording) {
    truth::assert_entry_points(recording);
    truth::assert_mappings(recording);
    truth::assert_children(recording);
    assert_eq!(
        of(recording, "by_mremap"),
        [1, 6 * MIB, 1, 6 * MIB],
        "{recording}"
    );
}

#[test]
fn every_entry_point_of_every_allocator_is_counted_once_and_the_program_sees_no_change() {
    let scratch = Scratch::new(ENTRY_POINTS);
    for allocator in [""].iter().chain(&ALLOCATORS) {
        let alone = scratch.output(&format!("LD_PRELOAD={allocator} ./app"));
        let outcome = scratch.run(&format!("LD_PRELOAD={allocator} $RECORD {EXACT} -- ./app"));
        assert_eq!(outcome.stdout, alone, "{allocator}");
        let recording = scratch.recording(&outcome);
        assert_everything(&recording);
        assert_eq!(recording.profile.measures, Measure::of_heap());
        assert_eq!(recording.profile.measure().name, "alloc_space");
        assert!(
            !recording
                .profile
                .mappings
                .iter()
                .any(|it| it.path.contains("unspool-heap"))
        );
    }
}

#[test]
fn musl_is_wrapped_by_the_same_library() {
    let scratch = Scratch::new("musl-gcc $CFLAGS -fno-builtin $SRC/heap/entry_points.c -o app");
    let recording = scratch.record(EXACT, "./app");
    let sites = [
        ("by_malloc", 100),
        ("by_calloc", 200),
        ("by_memalign", 300),
        ("by_realloc", 800),
        ("by_large", 40 * MIB),
    ];
    truth::assert_three_of_ten(&recording, &sites);
    truth::assert_mappings(&recording);
    truth::assert_children(&recording);
    assert!(!format!("{recording}").contains("uprobes"), "{recording}");
}

#[test]
fn operators_are_counted_once_whoever_has_them_and_can_still_throw() {
    let scratch = Scratch::new(
        "g++ $CFLAGS $SRC/heap/operators.cc -o app
         g++ $CFLAGS -DPLUG_IN -shared -fPIC $SRC/heap/operators.cc -o plug-in.so",
    );
    for allocator in [""].iter().chain(&ALLOCATORS) {
        let alone = scratch.output(&format!("LD_PRELOAD={allocator} ./app ./plug-in.so"));
        let outcome = scratch.run(&format!(
            "LD_PRELOAD={allocator} $RECORD {EXACT} -- ./app ./plug-in.so"
        ));
        assert_eq!(outcome.stdout, alone, "{allocator}");
        let sites = [
            ("by_new", 100),
            ("by_array", 200),
            ("by_sized", 300),
            ("by_nothrow", 400),
            ("by_aligned", 512),
            ("in_plug_in", 600),
        ];
        truth::assert_three_of_ten(&scratch.recording(&outcome), &sites);
    }
}

#[test]
fn it_needs_no_root() {
    let scratch = Scratch::new(&format!("{ENTRY_POINTS}; {COPY_PROFILER}"));
    let script = format!("TMPDIR=$PWD {RECORD_AS_NOBODY} {EXACT} -- ./app");
    assert_everything(&scratch.run_recording(&script));
}

#[test]
fn a_command_in_a_pid_namespace_of_its_own_is_followed_by_either_walker() {
    let scratch = Scratch::new(ENTRY_POINTS);
    for walker in ["", USER] {
        assert_everything(
            &scratch.record(&format!("{walker} {EXACT}"), "unshare --pid --fork ./app"),
        );
    }
}

/// A site of 2 GiB has 4,096 samples, so 10% is six standard deviations.
#[test]
fn sampled_sums_are_unbiased_at_any_size_and_a_leak_of_one_percent_is_first() {
    let scratch = Scratch::new(TRAFFIC);
    for walker in ["", USER] {
        let recording = scratch.record(&format!("{walker} --heap"), "./app 2048");
        for (function, size) in [("small", 128), ("medium", 8 << 10), ("large", 512 << 10)] {
            let [objects, bytes, _, in_use] = of(&recording, function);
            assert_within(10, bytes, 2048 * MIB, function);
            assert_within(10, objects, 2048 * MIB / size, function);
            assert_eq!(in_use, 0, "{recording}");
        }
        assert_eq!(of(&recording, "spike"), [1, 256 * MIB, 0, 0]);
        let [_, _, _, leaked] = of(&recording, "leak");
        assert_within(55, leaked, 2048 * 30 * 1024, "leak");
        let report = scratch.output("unspool report --sample-type inuse_space -n 1 out.pb.gz");
        assert!(report.contains(" leak"), "{report}");
        // 12,000 or so, of 17 million allocations.
        assert!(recording.stat("samples") < 14_000, "{recording}");
    }
}

#[test]
fn the_program_waits_for_a_profiler_that_is_held_up_and_nothing_is_lost() {
    let scratch = Scratch::new(TRAFFIC);
    let mut profiler = scratch.start_gated(&format!("$RECORD {EXACT} -- ./app 20"));
    profiler.signal(Signal::SIGSTOP);
    profiler.release();
    let calls = format!("cat /proc/$(pgrep -P {} -x app)/wchan", profiler.pid());
    await_that("the program waits", || {
        scratch.output(&calls).contains("futex")
    });
    profiler.signal(Signal::SIGCONT);
    let recording = scratch.finish_recording(profiler);
    assert_eq!(
        of(&recording, "small"),
        [20 * 8192, 20 * MIB, 0, 0],
        "{recording}"
    );
    assert_eq!(recording.stat("lost"), 0);
}

#[test]
fn a_child_that_outlives_the_recording_runs_on_and_can_run_other_programs() {
    let scratch = Scratch::new(&format!("{TRAFFIC}; mkfifo go"));
    scratch.run(&format!("$RECORD {EXACT} -- sh -c '(read _ < go; ./app 20; echo $? > status) 2> errors &'; echo > go"));
    await_that("the child ends", || {
        std::fs::read(scratch.path("status")).is_ok_and(|text| !text.is_empty())
    });
    assert_eq!(
        (scratch.read("status"), scratch.read("errors")),
        ("0\n".into(), String::new())
    );
}

#[test]
fn a_program_with_a_sanitizer_still_runs() {
    for sanitizer in ["address", "thread"] {
        let scratch = Scratch::new(&format!(
            "$CC -fsanitize={sanitizer} $SRC/heap/traffic.c -o app"
        ));
        // ThreadSanitizer needs its own addresses to be free.
        let recording = scratch.run_recording(&format!(
            "ASAN_OPTIONS=detect_leaks=0 $RECORD {EXACT} -- setarch -R ./app 1"
        ));
        assert_eq!(
            of(&recording, "leak"),
            [30, 30 * 1024, 30, 30 * 1024],
            "{recording}"
        );
    }
}

#[test]
fn bad_flags_are_refused() {
    let scratch = Scratch::new("");
    for (flags, cause) in [
        ("--heap --heap-interval 0", "from 1 to"),
        ("--heap --heap-interval lots", "like 64M"),
        ("--heap-interval 4K", "--heap"),
        ("--heap --wall", "cannot be used with"),
    ] {
        scratch
            .expect(2, &format!("unspool record {flags} -- true"))
            .assert_said(&[cause]);
    }
}
