//! Stores that old releases have written. `fixtures/README.md` says how each was made.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, setfsuid};
use tempfile::TempDir;
use unspool_profile::{Code, Language, Measure, Profile};
use unspool_store::{Error, Query, Reader, Writer};

use crate::example::*;

/// The commits whose agents have written a fixture.
const AGENTS: [&str; 2] = ["e0e9920", "de364f7"];

fn fixture(path: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).join(path)
}

fn store_from(file: &Path) -> TempDir {
    // The name needs escaping in a URI.
    let folder = TempDir::with_prefix("a ?#%41 é").unwrap();
    fs::copy(file, folder.path().join("profiles.db")).unwrap();
    folder
}

fn store_of(agent: &str) -> TempDir {
    store_from(&fixture(&format!("{agent}/profiles.db")))
}

fn bytes_of(folder: impl AsRef<Path>) -> Vec<u8> {
    fs::read(folder.as_ref().join("profiles.db")).unwrap()
}

fn version(folder: impl AsRef<Path>) -> i32 {
    database(folder)
        .query_row("PRAGMA user_version", [], |row| row.get(0))
        .unwrap()
}

/// Each sample with its process, thread, files, addresses, names and lines.
fn spelled_out(profile: &Profile) -> BTreeMap<String, u64> {
    let mut samples = BTreeMap::new();
    for sample in &profile.samples {
        let stack = profile.stack(sample.stack);
        let mut text = format!("{:?} {:?}", profile.thread(sample.thread), stack.truncated);
        for &id in &stack.frames {
            let frame = profile.frame(id);
            let mapping = profile.mapping(frame.mapping);
            let start = frame.function_start();
            text += &format!("\n{mapping:?} {} {start} {:?}", frame.address, frame.lines);
        }
        *samples.entry(text).or_default() += profile.value(sample);
    }
    samples
}

/// As `unspool query --labels` lists them.
fn label_lines(reader: &Reader) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, shares) in reader.labels(&Query::default()).unwrap() {
        for share in shares {
            lines.push(format!("{:.2} s  {name}={}", share.amount, share.value));
        }
    }
    lines
}

/// Checks that a reader gives all that the old binary's own `query` gave.
#[track_caller]
fn assert_is_whole(reader: &Reader, agent: &str) {
    let old_text = |name| fs::read_to_string(fixture(&format!("{agent}/{name}"))).unwrap();
    let all = reader.profile(&Query::default()).unwrap().profile;
    assert_eq!(as_folded(&all), old_text("all.folded"));
    let some = reader
        .profile(&matching(&["release=2", "thread=worker"]))
        .unwrap();
    assert_eq!(
        as_folded(&some.profile),
        old_text("release-2-worker.folded")
    );
    let old_labels = old_text("labels.txt");
    let old_labels: Vec<_> = old_labels.lines().skip(1).map(str::trim).collect();
    assert_eq!(label_lines(reader), old_labels);

    let pprof = fs::read(fixture(&format!("{agent}/all.pb.gz"))).unwrap();
    let old = Profile::read_pprof(&pprof[..]).unwrap();
    assert_eq!(spelled_out(&all), spelled_out(&old));
    assert_eq!(all.start, old.start);
    assert_eq!(all.duration, old.duration);
    assert_eq!(all.period, old.period);
    assert_eq!(all.timeline, old.timeline);
    assert_eq!(reader.measures().unwrap(), [Measure::samples()]);

    for (function, code) in [
        ("summarize", Code::interpreted(Language::Python)),
        ("vfs_read", Code::KERNEL),
        ("main", Code::NATIVE),
    ] {
        let mut frames = all.frames.iter();
        let frame = frames.find(|frame| frame.lines.iter().any(|line| line.function == function));
        assert_eq!(frame.unwrap().code, code, "{function}");
    }
}

#[test]
fn a_query_reads_it_whole_and_leaves_it_as_it_is() {
    for agent in AGENTS {
        let folder = store_of(agent);
        let before = bytes_of(&folder);
        assert_is_whole(&reader(&folder), agent);
        assert!(bytes_of(&folder) == before);
        assert_eq!(version(&folder), 1);
    }
}

#[test]
fn a_writer_migrates_it_whole_under_an_open_reader() {
    for agent in AGENTS {
        let folder = store_of(agent);
        let reader = reader(&folder);
        let mut writer = Writer::open(folder.path()).unwrap();
        assert_eq!(version(&folder), 2);
        assert_is_whole(&reader, agent);

        // The reader opened version 1, in which this row would pass for CPU samples.
        let cpu = reader.profile(&Query::default()).unwrap().profile;
        let other = Profile {
            measures: vec![Measure::events("retries")],
            ..cpu.clone()
        };
        writer.add(&other).unwrap();
        assert_eq!(reader.profile(&Query::default()).unwrap().profile, cpu);
    }
}

#[test]
fn a_migration_is_put_off_by_a_writer_and_not_by_a_query_that_is_under_way() {
    let folder = store_of("e0e9920");
    let other = database(&folder);
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(matches!(Writer::open(folder.path()), Err(Error::Locked)));
    assert_eq!(version(&folder), 1);
    assert_is_whole(&reader(&folder), "e0e9920");
    other.execute_batch("ROLLBACK").unwrap();

    let count_in_query = |table: &str| {
        let select = format!("SELECT count(*) FROM {table}");
        other.query_row(&select, [], |row| row.get::<_, i64>(0))
    };
    other.execute_batch("BEGIN").unwrap();
    let intervals = count_in_query("intervals").unwrap();
    let _writer = Writer::open(folder.path()).unwrap();
    assert_eq!(version(&folder), 2);
    assert_is_whole(&reader(&folder), "e0e9920");
    // That query still sees version 1.
    assert_eq!(count_in_query("intervals").unwrap(), intervals);
    assert!(count_in_query("measures").is_err());
}

#[test]
fn the_same_stacks_find_their_old_rows_after_the_migration() {
    let tables = ["label_sets", "stacks", "frames", "mappings", "functions"];
    for agent in AGENTS {
        let folder = store_of(agent);
        let before = tables.map(|table| rows(&folder, table));
        let again = merged(&folder, &Query::default()).profile;
        assert_eq!(
            Writer::open(folder.path()).unwrap().add(&again).unwrap(),
            []
        );
        assert_eq!(tables.map(|table| rows(&folder, table)), before);
        assert_eq!(
            merged(&folder, &Query::default()).profile.total(),
            2 * again.total()
        );
    }
}

#[test]
fn frames_that_were_never_looked_up_are_still_to_be_named() {
    let folder = store_from(&fixture("version-1.db"));
    assert_is_filled(&folder);
    let mut writer = Writer::open(folder.path()).unwrap();
    assert_is_filled(&folder);
    assert_eq!(writer.unnamed().unwrap().frames[0].address, 0x1030);

    assert_eq!(writer.add(&interval(30, 0x20, 1)).unwrap(), []);
    let added = folded(&folder, &between(30, 40, &["thread=web"]));
    assert_eq!(added, "web;main;parse;inlined_[i] 1\n");
    assert_eq!(rows(&folder, "stacks"), 3);
}

/// Every column and index.
fn layout(folder: impl AsRef<Path>) -> String {
    let select = "
        SELECT group_concat(line, char(10) ORDER BY line) FROM (
            SELECT concat_ws(' ', t.name, cid, c.name, c.type, \"notnull\", dflt_value, pk) AS line
            FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
            UNION SELECT name FROM sqlite_schema)";
    database(folder)
        .query_row(select, [], |row| row.get(0))
        .unwrap()
}

#[test]
fn a_migrated_store_has_the_tables_of_a_new_one_and_its_rows_are_not_rewritten() {
    let (new, _writer) = empty();
    let old = store_of("e0e9920");
    // This makes the store a thousand times as large.
    let grow = "
        WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        INSERT INTO frames SELECT i, 1, -i, zeroblob(100) FROM n;
        INSERT INTO intervals SELECT id, id, id, 1, 0, zeroblob(500) FROM frames WHERE id >= 1000";
    database(&old).execute_batch(grow).unwrap();

    let _migrated = Writer::open(old.path()).unwrap();
    let written = old.path().join("profiles.db-wal").metadata().unwrap().len();
    assert!(written < 64 << 10, "{written}");
    assert_eq!(layout(&old), layout(&new));
}

/// A migration writes only to the log, from its start to its end. So a kill at any moment leaves
/// the file as it was and some first part of the log.
#[test]
fn a_kill_at_any_point_of_the_migration_leaves_one_version_or_the_other() {
    let folder = store_of("e0e9920");
    let before = bytes_of(&folder);
    let _writer = Writer::open(folder.path()).unwrap();
    let log = fs::read(folder.path().join("profiles.db-wal")).unwrap();
    assert!(bytes_of(&folder) == before);

    for length in (0..log.len()).step_by(1000).chain([log.len()]) {
        let killed = store_of("e0e9920");
        fs::write(killed.path().join("profiles.db-wal"), &log[..length]).unwrap();
        assert_is_whole(&reader(&killed), "e0e9920");
        assert_eq!(version(&killed), if length == log.len() { 2 } else { 1 });
        drop(Writer::open(killed.path()).unwrap());
        assert_is_whole(&reader(&killed), "e0e9920");
    }
}

#[test]
fn a_query_reads_what_an_old_agent_is_still_writing() {
    let folder = store_of("e0e9920");
    let reader = reader(&folder);
    // This does what an old agent does: it locks the folder, and adds rows of version 1.
    let lock = fs::File::open(folder.path()).unwrap();
    lock.lock().unwrap();
    let agent = database(&folder);
    let add_all_again = "
        BEGIN IMMEDIATE;
        INSERT INTO intervals SELECT id + 9, start, end, period, lost, totals FROM intervals;
        INSERT INTO counts SELECT id + 9, counts FROM counts";
    agent.execute_batch(add_all_again).unwrap();
    assert_is_whole(&reader, "e0e9920");
    let before = reader.profile(&Query::default()).unwrap().profile;

    agent.execute_batch("COMMIT").unwrap();
    let after = reader.profile(&Query::default()).unwrap().profile;
    assert_eq!(after.total(), 2 * before.total());
    assert!(matches!(Writer::open(folder.path()), Err(Error::InUse)));
    assert_eq!(version(&folder), 1);
}

/// Runs `work` with the right to read the folder and its files, and not to write them.
fn without_writing<T: Send>(folder: &Path, work: impl FnOnce() -> T + Send) -> T {
    let set_modes = |of_folder, of_files| {
        fs::set_permissions(folder, Permissions::from_mode(of_folder)).unwrap();
        for file in folder.read_dir().unwrap() {
            fs::set_permissions(file.unwrap().path(), Permissions::from_mode(of_files)).unwrap();
        }
    };
    let as_nobody = || {
        // Modes do not bind root, so this one thread becomes another user for files. For anyone
        // but root the call does nothing.
        setfsuid(Uid::from_raw(65534));
        assert!(fs::write(folder.join("probe"), "").is_err());
        work()
    };
    set_modes(0o555, 0o444);
    let result = std::thread::scope(|scope| scope.spawn(as_nobody).join());
    set_modes(0o700, 0o600);
    result.unwrap()
}

#[test]
fn a_query_reads_a_store_that_it_may_not_write() {
    for agent in AGENTS {
        let folder = store_of(agent);
        let before = bytes_of(&folder);
        let reader = without_writing(folder.path(), || reader(&folder));
        assert_is_whole(&reader, agent);
        assert!(bytes_of(&folder) == before);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn such_a_query_sees_what_a_killed_agent_has_left_in_the_log() {
    let folder = store_of("e0e9920");
    let agent = database(&folder);
    agent
        .execute_batch("UPDATE intervals SET lost = 5 WHERE id = 1")
        .unwrap();
    let killed = store_of("e0e9920");
    for name in ["profiles.db-wal", "profiles.db-shm"] {
        fs::copy(folder.path().join(name), killed.path().join(name)).unwrap();
    }
    let read = without_writing(killed.path(), || merged(&killed, &Query::default()));
    assert_eq!(read.profile.lost, 5);
}

#[test]
fn such_a_query_fails_rather_than_mix_in_what_a_later_writer_changes() {
    let folder = store_of("e0e9920");
    let file = fs::File::open(folder.path().join("profiles.db")).unwrap();
    file.set_modified(at(0)).unwrap();
    let reader = without_writing(folder.path(), || reader(&folder));
    drop(Writer::open(folder.path()).unwrap());
    assert!(matches!(
        reader.profile(&Query::default()),
        Err(Error::Changed)
    ));
}
