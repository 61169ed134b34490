//! pprof, as `go tool pprof` reads it.

use unspool_profile::{Format, Intervals, Profile};

use crate::fixture::{bytes, text, typical, unnamed, wall};
use crate::go_pprof::{assert_contains, report, run};

#[test]
fn pprof_sees_the_header_samples_and_labels() {
    assert_contains(
        &report(&typical(), &["-raw"]),
        &[
            "Comment: title: app --fast Comment: lost samples: 7",
            "PeriodType: cpu nanoseconds Period: 1000000 Time: 2023-11-14 22:13:20 +0000 UTC Duration: 2.5s",
            "samples/count cpu/nanoseconds 50 50000000: 2 1 thread:[app] pid:[41] tid:[41]",
            "15 15000000: 3 6 thread:[worker] pid:[41] tid:[42]",
        ],
    );
}

#[test]
fn pprof_sees_mappings_with_build_ids_and_what_is_known_of_each() {
    assert_contains(
        &report(&typical(), &["-raw"]),
        &[
            "1: 0x401000/0x409000/0x1000 /opt/app abcdef01 [FN][FL][LN][IN] 2:",
            "2: 0x5000/0xd000/0x1000 /opt/libfoo.so [FN] 3:",
            "3: 0xffffffff81000000/0xffffffff81008000/0x0 [kernel.kallsyms] [FN]",
            "2: 0x401020 M=1 <u8 as Read>::next app.rs:30",
        ],
    );
}

#[test]
fn pprof_keeps_our_names_for_inlined_unnamed_and_truncated_frames() {
    assert_contains(
        &report(&typical(), &["-traces"]),
        &[
            "50ms <u8 as Read>::next (inline) parse main -",
            "25ms vfs_read libfoo.so+0x1a2b main -",
            "15ms parse [truncated: no rule] -",
        ],
    );
}

#[test]
fn pprof_ranks_functions_as_we_do() {
    let top = report(&typical(), &["-top", "-sample_index=samples"]);
    for hot in typical().hottest(10) {
        assert_contains(
            &top,
            &[&format!(
                " {} {}.00% {}",
                hot.total_count, hot.total_count, hot.name
            )],
        );
    }
    assert_contains(&top, &["25 25.00% 75.00% 75 75.00% parse"]);
}

#[test]
fn a_profile_to_be_named_later_carries_only_addresses() {
    let raw = report(&unnamed(), &["-raw", "-symbolize=none"]);
    assert_contains(
        &raw,
        &[
            "1: 0x401010 M=1 2: 0x401020 M=1 3: 0x401030 M=1 4: 0x5a2b M=2 5: 0xffffffff81000040 M=3 6:",
        ],
    );
    assert!(!raw.contains("[FN]"), "{raw}");
}

#[test]
fn a_stripped_file_gets_placeholders_once_the_profile_is_named() {
    let profile = Profile {
        mappings: unnamed().mappings,
        ..typical()
    };
    assert_contains(
        &report(&profile, &["-traces"]),
        &["vfs_read libfoo.so+0x1a2b main"],
    );
}

#[test]
fn pprof_reads_an_empty_profile() {
    assert_contains(&report(&Profile::default(), &["-raw"]), &["samples/count"]);
}

#[test]
fn pprof_sees_the_unit_and_the_state_but_no_timeline() {
    let top = report(&wall(), &["-top", "-tagfocus=state=waiting"]);
    assert_contains(
        &top,
        &["Type: wall", "accounting for 25us, 25.00% of 100us total"],
    );
    assert!(!top.contains("timeline"), "{top}");
    assert_contains(
        &report(&wall(), &["-top", "-tagfocus=state=running"]),
        &["accounting for 75us"],
    );
    assert!(!report(&typical(), &["-raw"]).contains("state"));
}

#[test]
fn a_timeline_is_dropped_once_pprof_has_filtered_the_samples() {
    let filtered =
        Profile::read_pprof(run(&wall(), &["-proto", "-focus=main"]).as_slice()).unwrap();
    assert_eq!((filtered.total(), filtered.timeline.len()), (85, 0));
}

#[test]
fn a_querys_intervals_are_read_back() {
    let intervals = Intervals::of(&[0..400_000, 400_000..1_200_000]);
    let file = bytes(
        Format::Pprof,
        &Profile {
            intervals,
            ..wall()
        },
    );
    assert_eq!(Profile::read_pprof(&file[..]).unwrap().intervals, intervals);
}

#[test]
fn we_read_what_pprof_rewrites() {
    let rewritten = Profile::read_pprof(run(&typical(), &["-proto"]).as_slice()).unwrap();
    assert_eq!(
        text(Format::Folded, &rewritten),
        text(Format::Folded, &typical())
    );
    assert_eq!(
        (rewritten.title.as_str(), rewritten.lost),
        ("app --fast", 7)
    );
}

#[test]
fn a_profile_that_is_written_by_two_threads_is_whole_or_an_error() {
    let mut profile = typical();
    profile.samples = vec![profile.samples; 20_000].concat();
    let rewritten = Profile::read_pprof(run(&profile, &["-proto"]).as_slice()).unwrap();
    assert_eq!(
        text(Format::Folded, &rewritten),
        text(Format::Folded, &profile)
    );
    assert!(
        Format::Pprof
            .write(&profile, &mut &mut [0; 100][..])
            .is_err()
    );
}
