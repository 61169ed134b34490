//! The profiles that the tests store, and short ways to look at a store.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::Connection;
use tempfile::TempDir;
use unspool_profile::{
    Code, Format, Frame, FrameId, Labels, Line, Mapping, MappingId, Profile, Sample, Stack,
    StackId, Thread, ThreadId,
};
use unspool_store::{Merged, Query, Reader, Retention, Share, Writer};

pub(crate) const FOREVER: Retention = Retention {
    age: Duration::MAX,
    bytes: u64::MAX,
};

pub(crate) fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

pub(crate) fn named(function: &str) -> Vec<Line> {
    vec![Line {
        function: function.into(),
        file: Some("app.c".into()),
        line: Some(7),
    }]
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

pub(crate) fn share(value: &str, amount: f64) -> Share {
    Share {
        value: value.into(),
        amount,
    }
}

/// Ten seconds from `start`. The thread `web` has `count` samples at `address`, and a thread with
/// an awkward name has 2 in the kernel, whose stack is cut.
pub(crate) fn interval(start: u64, address: u64, count: u64) -> Profile {
    let file = Mapping {
        path: "/opt/app".into(),
        build_id: Some("ab".into()),
        code_hash: Some(u64::MAX),
        start: 0x1000,
        end: 1 << 30,
        file_offset: 0,
    };
    // The kernel is somewhere else in each interval, as it is after a reboot.
    let kernel = Mapping {
        path: "[kernel.kallsyms]".into(),
        start,
        end: start + 1,
        ..Mapping::default()
    };
    Profile {
        start: Some(at(start)),
        duration: Duration::from_secs(10),
        period: Duration::from_millis(50),
        lost: 1,
        mappings: vec![file, kernel],
        frames: vec![
            Frame::new(MappingId(0), 0x1010, named("main")),
            Frame::new(MappingId(0), 0x1000 + address, Vec::new()),
            Frame::new(MappingId(1), start, named("vfs_read")).with_code(Code::KERNEL),
        ],
        stacks: vec![
            Stack {
                frames: vec![FrameId(1), FrameId(0)],
                truncated: None,
            },
            Stack {
                frames: vec![FrameId(2)],
                truncated: Some("no rule".into()),
            },
        ],
        threads: vec![
            Thread {
                pid: 10,
                tid: 11,
                name: "web".into(),
            },
            Thread {
                pid: 20,
                tid: 20,
                name: "d'b \"é".into(),
            },
        ],
        thread_labels: vec![
            labels(&[("unit", "web.service"), ("zone", "a")]),
            labels(&[("unit", "db.service"), ("zone", "a")]),
        ],
        samples: vec![
            Sample::new(ThreadId(0), StackId(0), count),
            Sample::new(ThreadId(1), StackId(1), 2),
        ],
        ..Profile::default()
    }
}

pub(crate) fn empty() -> (TempDir, Writer) {
    let folder = TempDir::new().unwrap();
    let writer = Writer::open(folder.path()).unwrap();
    (folder, writer)
}

/// Three intervals. The frame that the first two share has been named, and the third's has not.
pub(crate) fn filled() -> (TempDir, Writer) {
    let (folder, mut writer) = empty();
    assert_eq!(writer.add(&interval(0, 0x20, 5)).unwrap(), [FrameId(1)]);
    assert_eq!(writer.add(&interval(10, 0x20, 7)).unwrap(), []);
    assert_eq!(writer.add(&interval(20, 0x30, 100)).unwrap(), [FrameId(1)]);
    let mut names = interval(0, 0x20, 0);
    names.frames[1].lines = [named("inlined"), named("parse")].concat();
    writer.set_names(&names.mappings, &names.frames).unwrap();
    (folder, writer)
}

/// Checks that a store has all that [`filled`] puts in one.
#[track_caller]
pub(crate) fn assert_is_filled(folder: impl AsRef<Path>) {
    assert_eq!(
        folded(&folder, &Query::default()),
        "d'b \"é;[truncated: no rule];vfs_read_[k] 6\n\
         web;main;app+0x30 100\n\
         web;main;parse;inlined_[i] 12\n"
    );
    let Merged {
        profile, unnamed, ..
    } = merged(&folder, &matching(&["pid=10"]));
    let given = interval(0, 0, 0);
    assert_eq!(profile.start, Some(at(0)));
    assert_eq!(profile.duration, Duration::from_secs(30));
    assert_eq!(profile.period, Duration::from_millis(50));
    assert_eq!(profile.lost, 3);
    assert_eq!(profile.thread_labels, given.thread_labels[..1]);
    assert_eq!(profile.threads[0].pid, 10);
    assert_eq!(profile.mappings, given.mappings[..1]);
    assert_eq!(profile.frames[1].lines, named("main"));
    let timeline: Vec<_> = profile
        .timeline
        .iter()
        .map(|each| (each.time, each.count))
        .collect();
    assert_eq!(timeline, [(0, 5), (10_000_000, 7), (20_000_000, 100)]);
    let addresses: Vec<_> = unnamed
        .iter()
        .map(|&id| profile.frame(id).address)
        .collect();
    assert_eq!(addresses, [0x1030]);
}

pub(crate) fn matching(matchers: &[&str]) -> Query {
    let matchers = matchers.iter().map(|text| text.parse().unwrap()).collect();
    Query {
        matchers,
        ..Query::default()
    }
}

pub(crate) fn between(since: u64, until: u64, matchers: &[&str]) -> Query {
    Query {
        since: Some(at(since)),
        until: Some(at(until)),
        ..matching(matchers)
    }
}

pub(crate) fn reader(folder: impl AsRef<Path>) -> Reader {
    Reader::open(folder.as_ref()).unwrap()
}

pub(crate) fn merged(folder: impl AsRef<Path>, query: &Query) -> Merged {
    reader(folder).profile(query).unwrap()
}

pub(crate) fn as_folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    Format::Folded.write(profile, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

pub(crate) fn folded(folder: impl AsRef<Path>, query: &Query) -> String {
    as_folded(&merged(folder, query).profile)
}

/// The store's file, as any program that has SQLite can open it.
pub(crate) fn database(folder: impl AsRef<Path>) -> Connection {
    Connection::open(folder.as_ref().join("profiles.db")).unwrap()
}

pub(crate) fn rows(folder: impl AsRef<Path>, table: &str) -> i64 {
    let select = format!("SELECT count(*) FROM {table}");
    database(folder)
        .query_row(&select, [], |row| row.get(0))
        .unwrap()
}
