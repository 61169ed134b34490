//! What goes into a store comes out, by time and label, and what is too old or too much goes away.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use unspool_profile::{
    Format, Frame, FrameId, Line, Mapping, MappingId, Profile, Sample, Stack, StackId, Thread,
    ThreadId,
};
use unspool_store::{Query, Reader, Retention, Writer};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const FOREVER: Retention = Retention {
    age: Duration::MAX,
    bytes: u64::MAX,
};

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

fn named(function: &str) -> Vec<Line> {
    vec![Line {
        function: function.into(),
        file: Some("app.c".into()),
        line: Some(7),
    }]
}

/// Ten seconds from `start`, in which `web` has `count` samples at `address`, and `db` has 2 in the
/// kernel, cut.
fn interval(start: u64, address: u64, count: u64) -> Profile {
    let file = Mapping {
        path: "/opt/app".into(),
        build_id: Some("ab".into()),
        code_hash: Some(u64::MAX),
        start: 0x1000,
        end: 1 << 30,
        file_offset: 0,
    };
    let frame = |mapping, address, lines| Frame::new(MappingId(mapping), address, lines);
    let sample = |index, count| Sample::new(ThreadId(index), StackId(index), count);
    Profile {
        start: Some(at(start)),
        duration: Duration::from_secs(10),
        period: Duration::from_millis(50),
        lost: 1,
        mappings: vec![
            file,
            Mapping {
                path: "[kernel.kallsyms]".into(),
                start,
                end: start + 1,
                ..Mapping::default()
            },
        ],
        frames: vec![
            frame(0, 0x1010, named("main")),
            frame(0, 0x1000 + address, Vec::new()),
            frame(1, start, named("vfs_read")).with_code(unspool_profile::Code::KERNEL),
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
        thread_labels: ["web.service", "db.service"]
            .map(|unit| [("unit".into(), unit.into()), ("zone".into(), "a".into())].into())
            .into(),
        samples: vec![sample(0, count), sample(1, 2)],
        ..Profile::default()
    }
}

/// Three intervals, of which the first's frame has been named.
fn filled() -> (TempDir, Writer) {
    let folder = TempDir::new().unwrap();
    let mut writer = Writer::open(folder.path()).unwrap();
    let new = [(0, 0x20, 5), (10, 0x20, 7), (20, 0x30, 100)]
        .map(|(start, address, count)| writer.add(&interval(start, address, count)).unwrap());
    assert_eq!(new, [vec![FrameId(1)], vec![], vec![FrameId(1)]]);
    let mut names = interval(0, 0x20, 0);
    names.frames[1].lines = [named("inlined"), named("parse")].concat();
    writer.set_names(&names).unwrap();
    (folder, writer)
}

fn query(range: Option<(u64, u64)>, matchers: &[&str]) -> Query {
    let (since, until) = range.map(|(since, until)| (at(since), at(until))).unzip();
    Query {
        since,
        until,
        matchers: matchers.iter().map(|text| text.parse().unwrap()).collect(),
    }
}

fn folded(folder: &Path, query: &Query) -> String {
    let mut text = Vec::new();
    Format::Folded
        .write(
            &Reader::open(folder).unwrap().profile(query).unwrap().0,
            &mut text,
        )
        .unwrap();
    String::from_utf8(text).unwrap()
}

fn rows(folder: &Path, table: &str) -> i64 {
    let connection = rusqlite::Connection::open(folder.join("profiles.db")).unwrap();
    connection
        .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| {
            row.get(0)
        })
        .unwrap()
}

#[test]
fn a_frame_with_no_name_keeps_its_address_and_its_functions_start() {
    let (folder, mut writer) = filled();
    // As the first release left such a frame.
    let connection = rusqlite::Connection::open(folder.path().join("profiles.db")).unwrap();
    connection
        .execute("UPDATE frames SET lines = x'' WHERE lines IS NULL", [])
        .unwrap();
    let mut names = writer.unnamed().unwrap();
    names.frames[0].function_offset = 8;
    writer.set_names(&names).unwrap();
    assert!(writer.unnamed().unwrap().frames.is_empty());
    assert!(folded(folder.path(), &query(None, &[])).contains("web;main;app+0x28 100\n"));
    let (profile, _) = Reader::open(folder.path())
        .unwrap()
        .profile(&query(None, &[]))
        .unwrap();
    assert!(
        profile
            .frames
            .iter()
            .any(|frame| frame.address == 0x1030 && frame.lines.is_empty())
    );
}

#[track_caller]
fn assert_is_filled(folder: &Path) {
    let all = "d'b \"é;[truncated: no rule];vfs_read_[k] 6\nweb;main;app+0x30 100\nweb;main;parse;inlined_[i] 12\n";
    assert_eq!(folded(folder, &Query::default()), all);
    let (profile, unnamed) = Reader::open(folder)
        .unwrap()
        .profile(&query(None, &["pid=10"]))
        .unwrap();
    assert_eq!(
        (
            profile.start,
            profile.duration.as_secs(),
            profile.period.as_millis(),
            profile.lost
        ),
        (Some(at(0)), 30, 50, 3)
    );
    assert_eq!(
        (&profile.thread_labels, profile.threads[0].pid),
        (&interval(0, 0, 0).thread_labels[..1].to_vec(), 10)
    );
    assert_eq!(
        (&profile.mappings, &profile.frames[1].lines),
        (&interval(0, 0, 0).mappings[..1].to_vec(), &named("main"))
    );
    assert_eq!(
        Vec::from_iter(profile.timeline.iter().map(|each| (each.time, each.count))),
        [(0, 5), (10_000_000, 7), (20_000_000, 100)]
    );
    assert_eq!(
        Vec::from_iter(
            unnamed
                .iter()
                .map(|id| profile.frames[id.0 as usize].address)
        ),
        [0x1030]
    );
}

#[test]
fn intervals_come_back_merged_and_each_stack_is_kept_once() {
    let (folder, writer) = filled();
    assert_is_filled(folder.path());
    assert_eq!(
        (
            rows(folder.path(), "stacks"),
            writer.unnamed().unwrap().frames.len()
        ),
        (3, 1)
    );
}

/// The fixture is what `filled` wrote with that version. It must never be made again.
#[test]
fn a_store_of_version_1_opens_whole_and_takes_more() {
    let folder = TempDir::new().unwrap();
    std::fs::copy(
        format!("{FIXTURES}/version-1.db"),
        folder.path().join("profiles.db"),
    )
    .unwrap();
    assert_is_filled(folder.path());
    assert_eq!(
        Writer::open(folder.path())
            .unwrap()
            .add(&interval(30, 0x20, 1))
            .unwrap(),
        []
    );
    assert_eq!(
        folded(folder.path(), &query(Some((30, 40)), &["thread=web"])),
        "web;main;parse;inlined_[i] 1\n"
    );
    assert_eq!(rows(folder.path(), "stacks"), 3);
}

#[test]
fn a_query_takes_the_intervals_that_overlap_it_and_the_labels_that_match() {
    let (folder, _writer) = filled();
    let web = |range| folded(folder.path(), &query(Some(range), &["unit=web*", "zone=a"]));
    assert_eq!(
        [(10, 20), (3, 4), (30, 99)].map(web),
        [
            "web;main;parse;inlined_[i] 7\n",
            "web;main;parse;inlined_[i] 5\n",
            ""
        ]
    );
    assert_eq!(
        folded(folder.path(), &query(None, &["thread=d'b \"é", "pid!=20"])),
        ""
    );
    let error = Reader::open(folder.path())
        .unwrap()
        .profile(&query(None, &["zoen=a"]))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("no label called zoen") && error.contains("zone"),
        "{error}"
    );
}

#[test]
fn intervals_of_different_rates_are_weighed_by_their_time() {
    let (folder, mut writer) = filled();
    writer
        .add(&Profile {
            period: Duration::from_millis(10),
            ..interval(30, 0x20, 1)
        })
        .unwrap();
    assert!(folded(folder.path(), &Query::default()).ends_with("inlined_[i] 61\n"));
}

#[test]
fn a_series_has_cpu_seconds_by_step_and_value() {
    let (folder, _writer) = filled();
    let reader = Reader::open(folder.path()).unwrap();
    let series = reader
        .series(&query(Some((0, 60)), &[]), "unit", 3, 1)
        .unwrap();
    assert_eq!(
        (series.start, series.step.as_secs(), series.covered),
        (at(0), 20, vec![20.0, 10.0, 0.0])
    );
    assert_eq!(
        series.values,
        [
            (Some("web.service".into()), vec![0.6, 5.0, 0.0]),
            (None, vec![0.2, 0.1, 0.0])
        ]
    );
    assert_eq!(
        reader.labels(&query(Some((20, 30)), &[])).unwrap()["pid"],
        [("10".into(), 5.0), ("20".into(), 0.1)]
    );
    assert_eq!(reader.span().unwrap(), Some(at(0)..at(30)));
}

#[test]
fn old_intervals_go_with_the_stacks_and_names_that_only_they_had() {
    let (folder, mut writer) = filled();
    assert_eq!(
        writer
            .prune(
                Retention {
                    age: Duration::from_secs(15),
                    ..FOREVER
                },
                at(35)
            )
            .unwrap(),
        2
    );
    assert_eq!(
        ["stacks", "frames", "functions"].map(|table| rows(folder.path(), table)),
        [2, 3, 2]
    );
    assert_eq!(writer.add(&interval(30, 0x20, 1)).unwrap(), [FrameId(1)]);
    assert_eq!(
        folded(folder.path(), &query(None, &["pid=10"])),
        "web;main;app+0x20 1\nweb;main;app+0x30 100\n"
    );
}

#[test]
fn a_store_that_is_too_large_loses_its_oldest_intervals_and_shrinks() {
    const LIMIT: u64 = 200 << 10;
    let (folder, mut writer) = filled();
    for step in 3..3000 {
        writer.add(&interval(10 * step, 0x100 + step, 1)).unwrap();
        writer
            .prune(
                if step < 2500 {
                    FOREVER
                } else {
                    Retention {
                        bytes: LIMIT,
                        ..FOREVER
                    }
                },
                at(0),
            )
            .unwrap();
    }
    drop(writer);
    assert!(
        (LIMIT / 2..=LIMIT).contains(&folder.path().join("profiles.db").metadata().unwrap().len())
    );
    let span = Reader::open(folder.path())
        .unwrap()
        .span()
        .unwrap()
        .unwrap();
    assert!(
        span.start > at(10_000) && span.end == at(30_000),
        "{span:?}"
    );
    assert_eq!(
        folded(folder.path(), &query(None, &["pid=10"]))
            .lines()
            .count() as i64,
        rows(folder.path(), "intervals")
    );
}

#[test]
fn its_files_are_private_and_it_has_one_writer() {
    let outer = TempDir::new().unwrap();
    let folder = outer.path().join("new");
    let mut writer = Writer::open(&folder).unwrap();
    writer.add(&interval(0, 1, 1)).unwrap();
    let files: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().mode() & 0o777)
        .collect();
    assert_eq!(
        (folder.metadata().unwrap().mode() & 0o777, files),
        (0o700, vec![0o600; 3])
    );
    assert!(
        Writer::open(&folder)
            .err()
            .unwrap()
            .to_string()
            .contains("another agent")
    );
}

#[test]
fn a_newer_schema_or_another_file_is_refused_and_left_alone() {
    let (folder, writer) = filled();
    drop(writer);
    let path = folder.path().join("profiles.db");
    let assert_refused = |words| {
        let before = std::fs::read(&path).unwrap();
        for error in [
            Reader::open(folder.path()).err(),
            Writer::open(folder.path()).err(),
        ] {
            assert!(
                error.as_ref().unwrap().to_string().contains(words),
                "{error:?}"
            );
        }
        assert!(std::fs::read(&path).unwrap() == before);
    };
    let change = |statement| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(statement)
            .unwrap()
    };
    change("PRAGMA user_version = 2");
    assert_refused("version 2, and this release knows only up to 1");
    change("PRAGMA application_id = 0");
    assert_refused("not a store");
    std::fs::write(&path, [b'x'; 5000]).unwrap();
    assert_refused("not a store");
}

#[test]
fn damaged_rows_give_an_error() {
    for damage in [
        "UPDATE counts SET counts = x'7f'",
        "DELETE FROM stacks WHERE id = 1",
        "DELETE FROM functions",
        "UPDATE intervals SET totals = x'ff'",
    ] {
        let (folder, _writer) = filled();
        rusqlite::Connection::open(folder.path().join("profiles.db"))
            .unwrap()
            .execute_batch(damage)
            .unwrap();
        let error = Reader::open(folder.path())
            .unwrap()
            .profile(&Query::default())
            .unwrap_err();
        assert!(
            error.to_string().contains("it is damaged"),
            "{damage}: {error}"
        );
    }
}

/// SQLite deletes the log on closing a file that no other process has locked.
#[test]
fn another_program_that_opens_a_new_store_leaves_the_writer_its_log() {
    let (folder, mut writer) = filled();
    let count = || {
        let script = "import sqlite3, sys
store = sqlite3.connect(sys.argv[1])
print(store.execute('SELECT count(*) FROM intervals').fetchone()[0], end='')
store.close()";
        let mut python = std::process::Command::new("/usr/bin/python3");
        String::from_utf8(
            python
                .args(["-c", script])
                .arg(folder.path().join("profiles.db"))
                .output()
                .unwrap()
                .stdout,
        )
    };
    assert_eq!(count().unwrap(), "3");
    writer.add(&interval(30, 0x20, 1)).unwrap();
    assert_eq!(count().unwrap(), "4");
}
