//! Runs `go tool pprof`, which shares no code with this crate.

use std::fs;
use std::process::Command;

use unspool_profile::{Format, Profile};

use crate::fixture::bytes;

/// What pprof prints for a file with this content.
pub(crate) fn run_on_file(content: &[u8], flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("profile.pb.gz");
    fs::write(&path, content).unwrap();
    let mut command = Command::new("go");
    command
        .args(["tool", "pprof"])
        .args(flags)
        .arg(path)
        .env("TZ", "UTC");
    let output = command.output().expect("this test needs `go` on the PATH");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "go tool pprof failed: {errors}");
    // The fixtures' files do not exist, so any attempt to name their frames again leaves a
    // complaint.
    assert!(!errors.contains("symbolization"), "{errors}");
    output.stdout
}

pub(crate) fn run(profile: &Profile, flags: &[&str]) -> Vec<u8> {
    run_on_file(&bytes(Format::Pprof, profile), flags)
}

/// A report on one line, with single spaces.
pub(crate) fn report_on_file(content: &[u8], flags: &[&str]) -> String {
    let text = String::from_utf8(run_on_file(content, flags)).unwrap();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(crate) fn report(profile: &Profile, flags: &[&str]) -> String {
    report_on_file(&bytes(Format::Pprof, profile), flags)
}

#[track_caller]
pub(crate) fn assert_contains(report: &str, expected: &[&str]) {
    for part in expected {
        assert!(report.contains(part), "no `{part}` in: {report}");
    }
}
