//! What the terminal summary is made of.

use std::borrow::Cow;

use unspool_profile::{
    Code, Frame, FrameId, Hot, Language, Line, Mapping, MappingId, Measure, Profile, Sample,
    printable,
};

use crate::fixture::{from_stacks, named, typical, wall};

fn hottest(profile: &Profile, limit: usize) -> Vec<String> {
    let rows = profile.hottest(limit).into_iter();
    rows.map(|hot| format!("{} {} {}", hot.name, hot.self_count, hot.total_count))
        .collect()
}

#[test]
fn functions_are_ordered_by_self_count_without_threads_or_markers() {
    let expected = [
        "<u8 as Read>::next 50 50",
        "parse 25 75",
        "vfs_read 25 25",
        "main 0 85",
        "libfoo.so+0x1a2b 0 25",
    ];
    assert_eq!(hottest(&typical(), 10), expected);
    assert_eq!(hottest(&typical(), 2), expected[..2]);
    assert!(Profile::default().hottest(10).is_empty());
}

#[test]
fn recursion_counts_once_per_stack() {
    let profile = from_stacks(&[
        (&["t", "f", "g", "f", "g", "f"], 3),
        (&["t", "f", "g"], 2),
        (&["t"], 9),
    ]);
    assert_eq!(hottest(&profile, 10), ["f 3 5", "g 2 5"]);
}

#[test]
fn inlined_uses_join_their_function_but_the_kernel_stays_apart() {
    let mut profile = typical();
    profile.frames[1].lines[0] = named("parse");
    profile.frames[4].lines[0] = named("parse");
    assert_eq!(hottest(&profile, 2), ["parse 75 75", "parse 25 25"]);
    assert_eq!(
        profile
            .hottest(2)
            .iter()
            .map(|hot| hot.kernel)
            .collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn a_wait_goes_to_the_innermost_function_outside_the_system() {
    let mut profile = wall();
    assert_eq!(hottest(&profile, 3)[2], "libfoo.so+0x1a2b 25 25");
    profile.mappings[1].path = "/lib/libc.so.6".into();
    assert_eq!(hottest(&profile, 2)[1], "main 25 85");
    profile.stacks[2].frames.pop();
    assert_eq!(hottest(&profile, 3)[2], "libc.so.6+0x1a2b 25 25");
}

#[test]
fn lines_take_the_cost_of_the_libraries_that_they_call() {
    let mut profile = typical();
    profile.mappings[1].path = "/usr/lib/libfoo.so".into();
    let row = |hot: Hot| {
        format!(
            "{} {:?} {} {}",
            hot.name,
            hot.line.map(|(_, line)| line),
            hot.self_count,
            hot.total_count
        )
    };
    assert_eq!(
        Vec::from_iter(profile.hottest_lines(9).into_iter().map(row)),
        [
            "<u8 as Read>::next Some(30) 50 50",
            "main Some(3) 25 85",
            "parse Some(14) 25 25",
            "parse Some(12) 0 50"
        ]
    );
    assert_eq!(
        Vec::from_iter(typical().hottest(3).into_iter().map(row))[1..],
        ["parse Some(14) 25 75", "vfs_read None 25 25"]
    );
}

#[test]
fn amounts_are_in_the_unit_of_the_measure() {
    let of = |name: &str, unit: &str| Profile {
        measures: vec![Measure::new(name, unit)],
        ..typical()
    };
    assert_eq!(
        [0.0, 7.0, 1250.0, -30.0].map(|count| typical().amount(count)),
        ["0", "7.00 ms", "1.25 s", "-30.0 ms"]
    );
    assert_eq!(
        [5.0, 3_145_728.0].map(|count| of("space", "bytes").amount(count)),
        ["5 B", "3.00 MiB"]
    );
    assert_eq!(of("page-faults", "count").amount(1_234_567.0), "1,234,567");
    assert_eq!(
        of("page-faults", "count").total_in_words(),
        "100 page-faults"
    );
    assert_eq!(
        typical().total_in_words(),
        "100 ms of CPU time (100 samples)"
    );
}

#[test]
fn control_characters_are_spelled_out() {
    assert_eq!(
        printable("\x1b[2J\r\n\0\x7f\u{9b}\u{202e}\u{2066}\u{2028}"),
        r"\u{1b}[2J\r\n\u{0}\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}"
    );
    assert_eq!(
        hottest(&from_stacks(&[(&["t", "\x1b[2J"], 1)]), 1),
        [r"\u{1b}[2J 1 1"]
    );
}

#[test]
fn ordinary_text_is_not_copied() {
    assert!(matches!(
        printable(r#"größe::<'a, "名前"> \"#),
        Cow::Borrowed(_)
    ));
}

#[test]
fn a_wait_and_a_lines_own_cost_go_to_the_users_own_code() {
    let mut profile = typical();
    let at = |function: &str, file: &str| Line {
        function: function.into(),
        file: Some(file.into()),
        line: Some(1),
    };
    profile.mappings[1].path = "/lib/libc.so.6".into();
    profile.frames[3].lines = vec![at("read", "read.c")];
    profile.frames[1].lines[0].file = Some("/rustc/0123/library/core/src/slice.rs".into());
    let lines = |profile: &Profile| {
        Vec::from_iter(
            profile
                .hottest_lines(2)
                .into_iter()
                .map(|hot| (hot.name, hot.self_count)),
        )
    };
    assert_eq!(lines(&profile), [("parse".into(), 50), ("main".into(), 25)]);

    // Python's own `Event.wait` and the interpreter's `lock` lie between `serve` and the wait.
    profile.mappings.push(Mapping {
        path: "[python]".into(),
        ..Default::default()
    });
    for line in [
        at("serve", "/app/a.py"),
        at("Event.wait", "/usr/lib/python3.11/threading.py"),
    ] {
        profile.stacks[2]
            .frames
            .insert(2, FrameId(profile.frames.len() as u32));
        profile.frames.push(
            Frame::new(MappingId(3), 1, vec![line]).with_code(Code::interpreted(Language::Python)),
        );
    }
    profile.stacks[2].frames.insert(2, FrameId(2));
    profile.samples = vec![Sample {
        labels: profile.label_sets.intern_waiting(),
        ..profile.samples[2].clone()
    }];
    assert_eq!(hottest(&profile, 1), ["serve (a.py) 25 25"]);
}

#[test]
fn the_c_librarys_call_of_main_does_not_get_the_cost_of_a_program_without_lines() {
    let mut profile = typical();
    profile.mappings[1].path = "/lib/libc.so.6".into();
    profile.frames[3].lines = std::mem::replace(&mut profile.frames[0].lines, vec![named("main")]);
    profile.stacks[0].frames = [0, 3].map(FrameId).into();
    profile.samples.truncate(1);
    let rows = profile
        .hottest_lines(9)
        .into_iter()
        .map(|hot| (hot.line.is_some(), hot.self_count, hot.total_count));
    assert_eq!(Vec::from_iter(rows), [(false, 50, 50), (true, 0, 50)]);
}

#[test]
fn a_call_counts_once_per_stack_and_never_from_a_function_to_itself() {
    let profile = from_stacks(&[(&["t", "f", "g", "f", "g", "g"], 3), (&["t", "f", "g"], 2)]);
    assert_eq!(calls(&profile), ["f > g 5", "g > f 3"]);
}

#[test]
fn calls_go_through_inlined_functions_and_into_the_kernel() {
    assert_eq!(
        calls(&typical()),
        [
            "libfoo.so+0x1a2b > vfs_read [kernel] 25",
            "main > libfoo.so+0x1a2b 25",
            "main > parse 60",
            "parse > <u8 as Read>::next 50",
        ]
    );
}

fn calls(profile: &Profile) -> Vec<String> {
    let mut rows = Vec::new();
    for call in profile.calls() {
        rows.push(format!("{} > {} {}", call.caller, call.callee, call.count));
    }
    rows.sort();
    rows
}
