//! Labels that samples have for themselves. The store's code has heard of none of these.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tempfile::TempDir;
use unspool_profile::{Labels, Measure, Profile, Sample, StackId, ThreadId};
use unspool_store::{Query, Retention, SeriesRow, Writer};

use crate::example::*;

/// An interval in which `web` has one stack, with these labels and counts.
fn labelled(start: u64, samples: impl IntoIterator<Item = (Labels, u64)>) -> Profile {
    let mut profile = interval(start, 0x20, 0);
    profile.samples.clear();
    for (labels, count) in samples {
        let labels = profile.label_sets.intern(labels);
        profile.samples.push(Sample {
            labels,
            ..Sample::new(ThreadId(0), StackId(0), count)
        });
    }
    profile
}

fn shop() -> (TempDir, Writer) {
    let (folder, mut writer) = empty();
    let first = [
        (labels(&[]), 1),
        (labels(&[("tenant", "acme"), ("route", "/cart \"é\"")]), 2),
        (labels(&[("tenant", "zeta")]), 4),
    ];
    writer.add(&labelled(0, first)).unwrap();
    writer.add(&labelled(10, [(labels(&[]), 8)])).unwrap();
    writer
        .add(&labelled(20, [(labels(&[("tenant", "zeta")]), 16)]))
        .unwrap();
    (folder, writer)
}

fn totals_by_labels(profile: &Profile) -> BTreeMap<Labels, u64> {
    let mut totals = BTreeMap::new();
    for sample in &profile.samples {
        let labels = profile.label_sets[sample.labels].clone();
        *totals.entry(labels).or_default() += profile.value(sample);
    }
    totals
}

#[test]
fn samples_come_back_with_their_labels() {
    let (folder, _writer) = shop();
    let all = merged(&folder, &Query::default());
    let expected = [
        (labels(&[]), 9),
        (labels(&[("tenant", "acme"), ("route", "/cart \"é\"")]), 2),
        (labels(&[("tenant", "zeta")]), 20),
    ];
    assert_eq!(totals_by_labels(&all.profile), expected.into());
    assert_eq!(all.profile.samples.len(), 3);
    assert_eq!(all.profile.threads.len(), 1);
    assert!(all.omitted_labels.is_empty());
    // An interval whose samples have no labels takes no room for them.
    assert_eq!(rows(&folder, "sample_labels"), 2);
}

#[test]
fn a_query_selects_by_them_as_by_a_threads() {
    let (folder, _writer) = shop();
    for (matchers, total) in [
        (&["tenant=zeta"][..], 20),
        (&["tenant=acme", "tenant=z*"], 22),
        (&["tenant!=zeta"], 11),
        (&["tenant="], 9),
        (
            &["tenant=acme", "route=/cart*", "unit=web.service", "pid=10"],
            2,
        ),
        (&["tenant=acme", "unit=db.service"], 0),
        (&["tenant=acme", "pid=20"], 0),
    ] {
        let profile = merged(&folder, &matching(matchers)).profile;
        assert_eq!(profile.total(), total, "{matchers:?}");
    }
}

#[test]
fn they_are_listed_and_drawn_over_time() {
    let (folder, _writer) = shop();
    let reader = reader(&folder);
    let all = Query::default();
    assert_eq!(
        reader.labels(&all).unwrap()["tenant"],
        [share("zeta", 1.0), share("acme", 0.1)]
    );
    let row = |value: Option<&str>, amounts: [f64; 3]| SeriesRow {
        value: value.map(String::from),
        amounts: amounts.into(),
    };
    assert_eq!(
        reader.series(&all, "tenant", 3, 2).unwrap().rows,
        [
            row(Some("zeta"), [0.2, 0.0, 0.8]),
            row(Some(""), [0.05, 0.4, 0.0]),
            row(None, [0.1, 0.0, 0.0])
        ]
    );
}

#[test]
fn each_measure_has_the_labels_of_the_samples_that_have_a_value_in_it() {
    let (folder, mut writer) = empty();
    let bytes = Measure::new("sent", "bytes");
    let mut profile = labelled(
        0,
        [(labels(&[("peer", "a")]), 0), (labels(&[("peer", "b")]), 0)],
    );
    profile.measures.push(bytes.clone());
    profile.samples[0].values = [3, 0].into();
    profile.samples[1].values = [1, 900].into();
    writer.add(&profile).unwrap();

    let sent = merged(
        &folder,
        &Query {
            measure: bytes,
            ..Query::default()
        },
    )
    .profile;
    assert_eq!(
        totals_by_labels(&sent),
        [(labels(&[("peer", "b")]), 900)].into()
    );
    assert_eq!(merged(&folder, &matching(&["peer=a"])).profile.total(), 3);
}

#[test]
fn a_sample_cannot_pass_for_another_process() {
    let (folder, mut writer) = empty();
    let claims = labels(&[("unit", "db.service"), ("pid", "20"), ("thread", "other")]);
    writer.add(&labelled(0, [(claims, 20)])).unwrap();
    for matcher in ["unit=db.service", "pid=20", "thread=other"] {
        assert_eq!(folded(&folder, &matching(&[matcher])), "", "{matcher}");
    }
    let listed = reader(&folder).labels(&Query::default()).unwrap();
    assert_eq!(listed["unit"], [share("web.service", 1.0)]);
    assert_eq!(listed["pid"], [share("10", 1.0)]);
}

/// Each id has one sample, but for the last, which has 1,000.
fn traced(ids: u64, per_interval: u64) -> (TempDir, Writer) {
    let (folder, mut writer) = empty();
    let sample = |id: u64| {
        let state = ["parse", "render"][id as usize % 2];
        let labels = labels(&[("trace_id", &format!("{id:032x}")), ("phase", state)]);
        (labels, if id == ids - 1 { 1000 } else { 1 })
    };
    for number in 0..ids / per_interval {
        let own = number * per_interval..(number + 1) * per_interval;
        writer.add(&labelled(10 * number, own.map(sample))).unwrap();
    }
    (folder, writer)
}

#[test]
fn a_million_ids_add_no_shared_row_and_go_with_their_intervals() {
    let (folder, mut writer) = traced(1_000_000, 10_000);
    let tables = ["label_sets", "stacks", "frames", "sample_labels"];
    assert_eq!(tables.map(|table| rows(&folder, table)), [2, 2, 3, 100]);
    assert!(writer.bytes().unwrap() < 55_000_000);
    let one = between(120, 130, &[&format!("trace_id={:032x}", 123_456)]);
    assert_eq!(folded(&folder, &one), "web;main;app+0x20 1\n");

    let last_interval = Retention {
        age: Duration::from_secs(5),
        ..FOREVER
    };
    writer.prune(last_interval, at(1000)).unwrap();
    assert_eq!(rows(&folder, "sample_labels"), 1);
    assert!(writer.bytes().unwrap() < 700_000);
}

#[test]
fn answers_stay_small_however_many_values_a_label_has() {
    let (folder, _writer) = traced(50_000, 5000);
    let all = merged(&folder, &Query::default());
    assert_eq!(all.omitted_labels, BTreeSet::from(["trace_id".into()]));
    let by_phase = [
        (labels(&[("phase", "parse")]), 25_000),
        (labels(&[("phase", "render")]), 25_999),
    ];
    assert_eq!(totals_by_labels(&all.profile), by_phase.into());

    let reader = reader(&folder);
    let busiest = format!("{:032x}", 49_999);
    let listed = &reader.labels(&Query::default()).unwrap()["trace_id"];
    assert!(listed.len() < 20_000);
    assert_eq!(listed[0], share(&busiest, 50.0));
    let series = reader.series(&Query::default(), "trace_id", 1, 1).unwrap();
    assert_eq!(
        series.rows[0],
        SeriesRow {
            value: Some(busiest),
            amounts: vec![50.0]
        }
    );
}

#[test]
fn labels_that_combine_in_too_many_ways_lose_no_sample() {
    let (folder, mut writer) = empty();
    for row in 0..101 {
        let sample = |column: u64| {
            (
                labels(&[("row", &row.to_string()), ("column", &column.to_string())]),
                1,
            )
        };
        writer
            .add(&labelled(10 * row, (0..1000).map(sample)))
            .unwrap();
    }
    let all = merged(&folder, &Query::default());
    assert_eq!(all.profile.total(), 101_000);
    assert_eq!(all.profile.samples.len(), 100_001);
    assert_eq!(
        all.omitted_labels,
        BTreeSet::from(["column".into(), "row".into()])
    );
}
