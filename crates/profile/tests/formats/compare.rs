//! Comparisons, against figures worked out in full.

use std::time::Duration;

use unspool_profile::{Comparison, Format, Normalization, Profile};

use crate::fixture::{text, typical, wall};

fn folded(text: &str) -> Profile {
    Profile::read(text.as_bytes(), None).unwrap()
}

fn timed(text: &str, seconds: u64, period_ms: u64) -> Profile {
    Profile {
        duration: Duration::from_secs(seconds),
        period: Duration::from_millis(period_ms),
        ..folded(text)
    }
}

fn lines(before: &Profile, after: &Profile, normalization: Normalization) -> String {
    text(
        Format::Folded,
        &Comparison::new(before, after, normalization)
            .unwrap()
            .profile,
    )
    .replace("all threads;", "")
}

#[test]
fn each_normalization_has_its_scale() {
    let before = timed("old;f 30\nold;g 10", 4, 10);
    let after = timed("new;f 75\nnew;h 125", 2, 1);
    assert_eq!(
        lines(&before, &after, Normalization::Duration),
        "f 150 75\ng 50 0\nh 0 125\n"
    );
    assert_eq!(
        lines(&before, &after, Normalization::None),
        "f 300 75\ng 100 0\nh 0 125\n"
    );
    assert_eq!(
        lines(&before, &timed("t;f 8", 9, 1), Normalization::Total),
        "f 6 8\ng 2 0\n"
    );
}

#[test]
fn changes_run_from_growth_to_fall_and_a_missing_duration_means_totals() {
    let before = folded("t;m;f 10\nt;m;g 10\nt 5");
    let after = folded("t;m;f 12\nt;m;g 26\nt 12");
    let comparison = Comparison::new(&before, &after, Normalization::Duration).unwrap();
    assert_eq!(comparison.normalization, Normalization::Total);
    let rows = comparison.changes.iter().map(|change| {
        (
            &*change.name,
            comparison.percent(change.growth()),
            change.total_growth,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("g", 12.0, 6.0),
            ("t", 4.0, 2.0),
            ("m", 0.0, -2.0),
            ("f", -16.0, -8.0)
        ]
    );
}

#[test]
fn what_a_compiler_did_to_a_function_does_not_matter() {
    let before = folded(
        "t;a.isra.0.cold;b.constprop.1;c.part.0;d.lto_priv.0;e.llvm.123;f(int) [clone .cold];g_[i];h.part;i.1 1",
    );
    let after = folded("u;a;b_[i];c;d;e;f(int);g;h.part;i.1 1");
    assert_eq!(
        lines(&before, &after, Normalization::None),
        "a;b;c;d;e;f(int);g;h.part;i.1 1 1\n"
    );
}

#[test]
fn offsets_are_kept_only_within_one_build() {
    let build = |id: &str| {
        let mut profile = typical();
        profile.mappings[1].build_id = Some(id.into());
        profile
    };
    let none = Normalization::None;
    assert!(
        lines(&build("aa"), &build("aa"), none)
            .contains("main;libfoo.so+0x1a2b;vfs_read_[k] 25 25\n")
    );
    assert!(
        lines(&build("aa"), &build("bb"), none).contains("main;libfoo.so;vfs_read_[k] 25 25\n")
    );
    assert!(lines(&typical(), &typical(), none).contains("[truncated: no rule];parse 15 15\n"));
}

#[test]
fn unlike_and_empty_profiles_are_refused() {
    let error = |before, after| {
        Comparison::new(&before, &after, Normalization::Total)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error(typical(), wall()),
        "the first measures samples and the second wall (microseconds)"
    );
    assert_eq!(
        error(Profile::default(), typical()),
        "the first has no samples"
    );
}

#[test]
fn only_commands_that_ran_to_their_end_and_profiles_with_no_duration_compare_as_recorded() {
    let attached = timed("t;f 198", 1, 1);
    let command = Profile {
        ran_to_end: true,
        ..attached.clone()
    };
    let text = folded("t;f 1");
    for (before, after, expected) in [
        (&command, &command, Normalization::None),
        (&command, &attached, Normalization::Duration),
        (&attached, &attached, Normalization::Duration),
        (&text, &text, Normalization::None),
        (&text, &command, Normalization::Total),
    ] {
        assert_eq!(Normalization::suited_to(before, after), expected);
    }
}

#[test]
fn fractions_compare_with_whole_counts() {
    assert_eq!(
        lines(&folded("t;f 2"), &folded("t;f 2.5"), Normalization::None),
        "f 2 2.5\n"
    );
}

#[test]
fn the_image_is_red_for_growth_blue_for_a_fall_and_white_for_noise() {
    let before = folded("t;f 500\nt;g 500\nt;h 990\nt;x 1");
    let after = folded("t;f 800\nt;g 200\nt;h 1000");
    let comparison = Comparison::new(&before, &after, Normalization::None).unwrap();
    let svg = text(Format::Svg, &comparison.profile);
    let fill = |title| {
        svg.split_once(title)
            .unwrap()
            .1
            .split("fill=\"")
            .nth(1)
            .unwrap()
    };
    assert!(fill("f (800 samples, 40.00%; +15.00%)").starts_with("rgb(255,100,100)"));
    assert!(fill("g (200 samples, 10.00%; -15.00%)").starts_with("rgb(100,100,255)"));
    assert!(fill("h (1,000 samples").starts_with("rgb(250,250,250)"));
    assert!(svg.contains("total +0.5%, within noise"));
    assert!(
        Format::Pprof
            .write(&comparison.profile, &mut Vec::new())
            .is_err()
    );
}
