//! Queries of CPU samples, by time and by the labels of threads.

use std::time::Duration;

use unspool_profile::{Profile, Sample, StackId, Thread, ThreadId};
use unspool_store::{Error, Query, SeriesRow};

use crate::example::*;

#[test]
fn intervals_come_back_merged_and_each_stack_is_kept_once() {
    let (folder, writer) = filled();
    assert_is_filled(&folder);
    assert_eq!(rows(&folder, "stacks"), 3);
    assert_eq!(writer.unnamed().unwrap().frames.len(), 1);
}

#[test]
fn a_query_knows_the_intervals_that_have_nothing_that_it_wants() {
    let (folder, _writer) = filled();
    let profile = merged(&folder, &matching(&["unit=none"])).profile;
    let intervals = profile.intervals.unwrap();
    assert_eq!((intervals.length, intervals.end), (10_000_000, 30_000_000));
}

#[test]
fn a_query_takes_the_intervals_that_overlap_it_and_the_labels_that_match() {
    let (folder, _writer) = filled();
    let web = |since, until| folded(&folder, &between(since, until, &["unit=web*", "zone=a"]));
    assert_eq!(web(10, 20), "web;main;parse;inlined_[i] 7\n");
    assert_eq!(web(3, 4), "web;main;parse;inlined_[i] 5\n");
    assert_eq!(web(30, 99), "");
    assert_eq!(
        folded(&folder, &matching(&["thread=d'b \"é", "pid!=20"])),
        ""
    );
}

#[test]
fn a_mistyped_label_is_refused_with_those_that_there_are() {
    let (folder, _writer) = filled();
    let error = reader(&folder).profile(&matching(&["zoen=a"])).unwrap_err();
    assert!(matches!(error, Error::UnknownLabel { .. }));
    assert_eq!(
        error.to_string(),
        "it has no label called zoen; it has cgroup, container, container_id, executable, host, \
         namespace, pid, pod, pod_uid, thread, unit, zone"
    );
}

#[test]
fn intervals_of_different_rates_are_weighed_by_their_time() {
    let (folder, mut writer) = filled();
    let faster = Profile {
        period: Duration::from_millis(10),
        ..interval(30, 0x20, 1)
    };
    writer.add(&faster).unwrap();
    assert!(folded(&folder, &Query::default()).ends_with("inlined_[i] 61\n"));
}

#[test]
fn a_series_has_cpu_seconds_by_step_and_value() {
    let (folder, _writer) = filled();
    let reader = reader(&folder);
    let series = reader.series(&between(0, 60, &[]), "unit", 3, 1).unwrap();
    assert_eq!(series.start, at(0));
    assert_eq!(series.step, Duration::from_secs(20));
    assert_eq!(series.covered, [20.0, 10.0, 0.0]);
    let web = SeriesRow {
        value: Some("web.service".into()),
        amounts: vec![0.6, 5.0, 0.0],
    };
    let rest = SeriesRow {
        value: None,
        amounts: vec![0.2, 0.1, 0.0],
    };
    assert_eq!(series.rows, [web, rest]);

    let by_pid = reader.series(&Query::default(), "pid", 1, 2).unwrap();
    let pids: Vec<_> = by_pid.rows.iter().map(|row| row.value.as_deref()).collect();
    assert_eq!(pids, [Some("10"), Some("20")]);
    assert_eq!(
        reader.labels(&between(20, 30, &[])).unwrap()["pid"],
        [share("10", 5.0), share("20", 0.1)]
    );
    assert_eq!(reader.span().unwrap(), Some(at(0)..at(30)));
}

#[test]
fn very_many_processes_are_merged_into_a_thread_with_no_pid() {
    let (folder, mut writer) = empty();
    let mut storm = Profile {
        threads: Vec::new(),
        thread_labels: Vec::new(),
        samples: Vec::new(),
        ..interval(0, 0x20, 1)
    };
    for index in 0..10_001 {
        storm.threads.push(Thread {
            pid: index + 1,
            tid: index + 1,
            name: "sh".into(),
        });
        storm
            .samples
            .push(Sample::new(ThreadId(index), StackId(0), 1));
    }
    writer.add(&storm).unwrap();

    let all = merged(&folder, &Query::default()).profile;
    assert_eq!(
        all.threads,
        [Thread {
            pid: 0,
            tid: 0,
            name: "sh".into()
        }]
    );
    assert_eq!(all.total(), 10_001);
    let one = merged(&folder, &matching(&["pid=77"])).profile;
    assert_eq!(
        one.threads,
        [Thread {
            pid: 77,
            tid: 0,
            name: "sh".into()
        }]
    );
}
