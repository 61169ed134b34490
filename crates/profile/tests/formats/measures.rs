//! Several measures and the labels of samples, from this crate to Go's tools and from Go's runtime
//! to this crate.

use std::process::Command;

use unspool_profile::{Format, Measure, MeasureId, Profile, Sample, StackId, ThreadId};

use crate::fixture::{bytes, labels, text, typical};
use crate::go_pprof::{assert_contains, report, report_on_file, run};
use crate::round_trip::round_trip;

/// The stacks of [`typical`] with three measures, of which the second is the default. The first two
/// samples differ only in their labels.
fn labelled() -> Profile {
    let mut profile = Profile {
        measures: vec![
            Measure::samples(),
            Measure::new("alloc_space", "bytes"),
            Measure::events("page-faults"),
        ],
        default_measure: MeasureId(1),
        thread_labels: vec![
            labels(&[("unit", "app.service")]),
            labels(&[("unit", "jobs.service")]),
        ],
        samples: Vec::new(),
        ..typical()
    };
    profile.label_sets.set_unit_of_numbers("size", "bytes");
    let mut add = |thread, stack, values: [u64; 3], own: &[(&str, &str)]| {
        profile.samples.push(Sample {
            thread: ThreadId(thread),
            stack: StackId(stack),
            labels: profile.label_sets.intern(labels(own)),
            values: values.into(),
        });
    };
    add(0, 0, [30, 100, 1], &[("trace_id", "0af7"), ("size", "64")]);
    add(0, 0, [20, 200, 0], &[("trace_id", "b7ad"), ("size", "512")]);
    add(0, 1, [10, 0, 2], &[]);
    add(0, 2, [25, 400, 4], &[("state", "waiting")]);
    add(1, 3, [15, 300, 8], &[("trace_id", "0af7")]);
    profile
}

/// Each sample with its values and all its labels, whatever the order of the profile's tables.
fn spelled_out(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    for sample in &profile.samples {
        let stack = profile.stack(sample.stack);
        let frames: Vec<_> = stack
            .frames
            .iter()
            .map(|&id| &profile.frame(id).lines)
            .collect();
        lines.push(format!(
            "{:?} {:?} {frames:?} {:?} {:?} {:?}",
            profile.thread(sample.thread),
            profile.labels_of_thread(sample.thread),
            stack.truncated,
            profile.label_sets[sample.labels],
            sample.values,
        ));
    }
    lines.sort();
    lines
}

#[test]
fn measures_and_labels_come_back_whole() {
    assert_eq!(round_trip(&labelled()), labelled());
}

#[test]
fn pprof_sees_every_measure_and_label() {
    assert_contains(
        &report(&labelled(), &["-raw"]),
        &[
            "samples/count cpu/nanoseconds alloc_space/bytes[dflt] page-faults/count",
            "30 30000000 100 1: 2 1 state:[running] thread:[app] trace_id:[0af7] \
             unit:[app.service] pid:[41] size:[64 bytes] tid:[41]",
            "20 20000000 200 0: 2 1 state:[running] thread:[app] trace_id:[b7ad] \
             unit:[app.service] pid:[41] size:[512 bytes] tid:[41]",
            "25 25000000 400 4: 5 4 1 state:[waiting] thread:[app] unit:[app.service] pid",
        ],
    );
}

#[test]
fn pprof_selects_by_any_label_in_any_measure() {
    for (measure, label, expected) in [
        ("page-faults", "trace_id=0af7", "9, 60.00% of 15 total"),
        ("samples", "unit=jobs.service", "15, 15.00% of 100 total"),
        ("alloc_space", "size=100b:", "200B, 20.00% of 1000B total"),
    ] {
        let index = format!("-sample_index={measure}");
        let focus = format!("-tagfocus={label}");
        let top = report(&labelled(), &["-top", &index, &focus]);
        assert_contains(&top, &[&format!("accounting for {expected}")]);
    }
}

#[test]
fn measures_and_labels_survive_being_rewritten_by_pprof() {
    let profile = labelled();
    let rewritten = Profile::read_pprof(&run(&profile, &["-proto"])[..]).unwrap();
    assert_eq!(rewritten.measures, profile.measures);
    assert_eq!(rewritten.default_measure, profile.default_measure);
    assert_eq!(rewritten.period, profile.period);
    assert_eq!(rewritten.label_sets.unit_of_numbers("size"), Some("bytes"));
    assert_eq!(spelled_out(&rewritten), spelled_out(&profile));
}

#[test]
fn other_formats_show_the_chosen_measure_over_all_labels() {
    let file = bytes(Format::Pprof, &labelled());
    let folded = |measure| text(Format::Folded, &Profile::read(&file[..], measure).unwrap());
    assert_eq!(
        folded(None),
        "app;main;libfoo.so+0x1a2b;vfs_read_[k] 400\n\
         app;main;parse;<u8 as Read>::next_[i] 300\n\
         worker;[truncated: no rule];parse 300\n"
    );
    assert_eq!(folded(Some("samples")), text(Format::Folded, &typical()));
}

/// The file that Go's runtime writes for `tests/fixtures/profiles.go`.
fn written_by_go(kind: &str) -> Vec<u8> {
    let mut command = Command::new("go");
    command.args(["run", "tests/fixtures/profiles.go", kind]);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = command.output().expect("this test needs `go` on the PATH");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "go run failed: {errors}");
    output.stdout
}

fn samples_through<'a>(profile: &'a Profile, function: &str) -> Vec<&'a Sample> {
    let mut samples = Vec::new();
    for sample in &profile.samples {
        let frames = profile.stack(sample.stack).frames.iter();
        let mut lines = frames.flat_map(|&id| &profile.frame(id).lines);
        if lines.any(|line| line.function == function) {
            samples.push(sample);
        }
    }
    samples
}

#[test]
fn gos_heap_profile_keeps_its_four_measures_and_its_sizes() {
    let original = written_by_go("heap");
    let profile = Profile::read_pprof(&original[..]).unwrap();
    assert_eq!(
        profile.measures,
        [
            Measure::new("alloc_objects", "count"),
            Measure::new("alloc_space", "bytes"),
            Measure::new("inuse_objects", "count"),
            Measure::new("inuse_space", "bytes"),
        ]
    );
    assert_eq!(profile.measure().name, "inuse_space");
    for (function, size, values) in [
        ("main.keep", "4096", [10, 40_960, 10, 40_960]),
        ("main.drop", "1024", [30, 30_720, 0, 0]),
    ] {
        let mut samples = samples_through(&profile, function);
        // The runtime may allocate for itself on the way.
        samples.retain(|sample| profile.label_sets[sample.labels] == labels(&[("bytes", size)]));
        let found: Vec<_> = samples.iter().map(|sample| &sample.values[..]).collect();
        assert_eq!(found, [values], "{function}");
    }

    let ours = bytes(Format::Pprof, &profile);
    for measure in &profile.measures {
        let index = format!("-sample_index={}", measure.name);
        let flags = ["-top", "-nodefraction=0", "-tagfocus=bytes=1kb:", &index];
        let top = report_on_file(&ours, &flags);
        assert_contains(&top, &["main.keep"]);
        assert_eq!(top, report_on_file(&original, &flags));
    }
}

#[test]
fn gos_goroutine_profile_keeps_the_programs_own_labels() {
    let profile = Profile::read_pprof(&written_by_go("goroutine")[..]).unwrap();
    let samples = samples_through(&profile, "main.serve");
    for (expected, count) in [
        (labels(&[("tenant", "acme"), ("route", "/cart")]), 3),
        (labels(&[("tenant", "zenith")]), 2),
    ] {
        let mut sum = 0;
        for sample in &samples {
            if profile.label_sets[sample.labels] == expected {
                sum += profile.value(sample);
            }
        }
        assert_eq!(sum, count, "{expected:?}");

        let focus = format!("-tagfocus=tenant={}", expected["tenant"]);
        let top = report(&profile, &["-top", &focus]);
        assert_contains(&top, &[&format!("accounting for {count},")]);
    }
}
