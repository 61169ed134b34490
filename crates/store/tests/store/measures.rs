//! Measures other than CPU samples. The store's code has heard of none of these.

use std::time::Duration;

use tempfile::TempDir;
use unspool_profile::{Measure, Profile};
use unspool_store::{Error, Query, Retention, Writer};

use crate::example::*;

/// More than 32 bits hold.
const HUGE: u64 = 5 << 40;

fn energy() -> Measure {
    Measure::new("energy", "microjoules")
}

/// By its name, it is a level.
fn sockets() -> Measure {
    Measure::new("inuse_sockets", "count")
}

fn of(measure: Measure, query: Query) -> Query {
    Query { measure, ..query }
}

/// An interval in which `web` has these values, and the other thread has 2 of the first measure.
fn measured(start: u64, values: &[(Measure, u64)]) -> Profile {
    let mut profile = interval(start, 0x20, 0);
    profile.measures = values.iter().map(|(measure, _)| measure.clone()).collect();
    profile.samples[0].values = values.iter().map(|&(_, value)| value).collect();
    profile.samples[1].values = values.iter().map(|_| 0).collect();
    profile.samples[1].values[0] = 2;
    profile
}

/// Four intervals, of which no two have the same measures in the same order.
fn mixed() -> (TempDir, Writer) {
    let (folder, mut writer) = empty();
    for profile in [
        measured(0, &[(Measure::samples(), 5)]),
        measured(
            10,
            &[(Measure::samples(), 7), (energy(), HUGE), (sockets(), 40)],
        ),
        measured(20, &[(energy(), 1), (sockets(), 30)]),
        measured(
            30,
            &[(Measure::samples(), 1), (sockets(), 0), (energy(), 0)],
        ),
    ] {
        writer.add(&profile).unwrap();
    }
    (folder, writer)
}

#[test]
fn a_query_gives_cpu_samples_unless_it_picks_another_measure() {
    let (folder, _writer) = mixed();
    assert_eq!(
        reader(&folder).measures().unwrap(),
        [Measure::samples(), energy(), sockets()]
    );

    let cpu = merged(&folder, &Query::default()).profile;
    assert_eq!(cpu.measures, [Measure::samples()]);
    assert_eq!(cpu.total(), 5 + 7 + 1 + 3 * 2);
    assert_eq!(cpu.duration, Duration::from_secs(30));
    assert_eq!(cpu.period, Duration::from_millis(50));

    let used = merged(&folder, &of(energy(), Query::default())).profile;
    assert_eq!(used.measures, [energy()]);
    assert_eq!(used.start, Some(at(10)));
    assert_eq!(used.period, Duration::ZERO);
    assert_eq!(
        as_folded(&used),
        format!(
            "d'b \"é;[truncated: no rule];vfs_read_[k] 2\nweb;main;app+0x20 {}\n",
            HUGE + 1
        )
    );
    assert_eq!(
        used.timeline.iter().map(|moment| moment.count).sum::<u64>(),
        HUGE + 3
    );
    assert_eq!(rows(&folder, "stacks"), 2);
}

#[test]
fn a_change_of_rate_scales_no_other_measure() {
    let (folder, mut writer) = mixed();
    let both = measured(40, &[(Measure::samples(), 1), (energy(), 10)]);
    writer
        .add(&Profile {
            period: Duration::from_millis(1),
            ..both
        })
        .unwrap();
    let query = of(energy(), between(20, 50, &["pid=10"]));
    assert_eq!(merged(&folder, &query).profile.total(), 11);
    assert_eq!(
        reader(&folder).labels(&query).unwrap()["thread"],
        [share("web", 11.0)]
    );
}

#[test]
fn a_level_is_that_of_the_last_interval_and_does_not_add_up() {
    let (folder, _writer) = mixed();
    let until = |end| of(sockets(), between(0, end, &[]));
    assert_eq!(folded(&folder, &until(20)), "web;main;app+0x20 40\n");
    assert_eq!(folded(&folder, &until(30)), "web;main;app+0x20 30\n");
    assert_eq!(folded(&folder, &until(40)), "");

    let reader = reader(&folder);
    assert_eq!(
        reader.labels(&until(30)).unwrap()["thread"],
        [share("web", 30.0)]
    );
    let amounts = |steps| {
        let mut series = reader.series(&until(40), "thread", steps, 5).unwrap();
        series.rows.remove(0).amounts
    };
    assert_eq!(amounts(4), [0.0, 40.0, 30.0, 0.0]);
    assert_eq!(amounts(2), [40.0, 0.0]);
}

#[test]
fn a_measure_that_the_store_lacks_is_refused_with_those_that_it_has() {
    let (folder, _writer) = mixed();
    let query = of(Measure::new("energy", "calories"), Query::default());
    let error = reader(&folder).profile(&query).unwrap_err();
    assert!(matches!(error, Error::UnknownMeasure { .. }));
    assert_eq!(
        error.to_string(),
        "it has no measure called energy (calories); \
         it has samples (count), energy (microjoules), inuse_sockets (count)"
    );
}

#[test]
fn an_interval_is_deleted_with_all_its_measures_and_a_measure_with_its_last_interval() {
    let (folder, mut writer) = mixed();
    let no_room = Retention {
        bytes: 1,
        ..FOREVER
    };
    writer.prune(no_room, at(40)).unwrap();
    assert_eq!(reader(&folder).span().unwrap(), Some(at(30)..at(40)));
    assert_eq!(rows(&folder, "intervals"), 3);

    writer.add(&measured(40, &[(energy(), 9)])).unwrap();
    writer.prune(no_room, at(50)).unwrap();
    assert_eq!(
        reader(&folder).measures().unwrap(),
        [Measure::samples(), energy()]
    );
    assert_eq!(folded(&folder, &Query::default()), "");
}
