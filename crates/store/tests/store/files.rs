//! The store as files: who may use them, and what happens when they are not as they should be.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use unspool_store::{Error, Query, Reader, Writer};

use crate::example::*;

#[test]
fn its_files_are_private_and_it_has_one_writer() {
    let outer = TempDir::new().unwrap();
    let folder = outer.path().join("new");
    let mut writer = Writer::open(&folder).unwrap();
    writer.add(&interval(0, 1, 1)).unwrap();

    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    let files = folder
        .read_dir()
        .unwrap()
        .map(|entry| mode(&entry.unwrap().path()));
    assert_eq!(mode(&folder), 0o700);
    assert_eq!(Vec::from_iter(files), [0o600; 3]);
    assert!(matches!(Writer::open(&folder), Err(Error::InUse)));
}

/// Checks that neither a reader nor a writer takes the file, and that it is left as it was.
#[track_caller]
fn assert_refused(folder: &Path, message: &str) {
    let path = folder.join("profiles.db");
    let before = std::fs::read(&path).unwrap();
    assert_eq!(Reader::open(folder).err().unwrap().to_string(), message);
    assert_eq!(Writer::open(folder).err().unwrap().to_string(), message);
    assert!(std::fs::read(&path).unwrap() == before);
}

#[test]
fn a_newer_schema_or_another_file_is_refused_and_left_alone() {
    let (folder, writer) = filled();
    drop(writer);
    database(&folder)
        .execute_batch("PRAGMA user_version = 3")
        .unwrap();
    assert_refused(
        folder.path(),
        "its schema is version 3, and this release knows only up to 2; upgrade unspool",
    );
    let foreign = "its profiles.db is not a store of unspool's";
    database(&folder)
        .execute_batch("PRAGMA application_id = 0")
        .unwrap();
    assert_refused(folder.path(), foreign);
    std::fs::write(folder.path().join("profiles.db"), [b'x'; 5000]).unwrap();
    assert_refused(folder.path(), foreign);
}

#[test]
fn damaged_rows_give_an_error() {
    for damage in [
        "UPDATE counts SET counts = x'7f'",
        "DELETE FROM stacks WHERE id = 1",
        "DELETE FROM functions",
        "UPDATE intervals SET totals = x'ff'",
        "UPDATE frames SET execution = 9",
        "UPDATE sample_labels SET names = '{'",
        "UPDATE sample_labels SET labels = x'03050178'",
        "UPDATE sample_labels SET labels = x'030001ff'",
        "UPDATE sample_labels SET labels = x''",
        // Each group has the largest value that there is.
        "UPDATE counts SET counts = x'0b01ffffffffffffffffff010b01ffffffffffffffffff01'",
    ] {
        let (folder, mut writer) = filled();
        let mut waits = interval(30, 0x20, 1);
        waits.samples[0].labels = waits.label_sets.intern_waiting();
        writer.add(&waits).unwrap();
        database(&folder).execute_batch(damage).unwrap();
        let error = reader(&folder).profile(&Query::default()).unwrap_err();
        assert!(matches!(error, Error::Damaged(_)), "{damage}: {error}");
    }
}

/// Counts the intervals from another process.
fn count_with_python(folder: &Path) -> String {
    let script = "import sqlite3, sys
store = sqlite3.connect(sys.argv[1])
print(store.execute('SELECT count(*) FROM intervals').fetchone()[0], end='')
store.close()";
    let output = Command::new("/usr/bin/python3")
        .args(["-c", script])
        .arg(folder.join("profiles.db"))
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// SQLite deletes the log on closing a file that no other process has locked.
#[test]
fn another_program_that_opens_a_new_store_leaves_the_writer_its_log() {
    let (folder, mut writer) = filled();
    assert_eq!(count_with_python(folder.path()), "3");
    writer.add(&interval(30, 0x20, 1)).unwrap();
    assert_eq!(count_with_python(folder.path()), "4");
}
