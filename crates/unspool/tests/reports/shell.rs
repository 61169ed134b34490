//! Scripts in a folder of their own, with `unspool` on the `PATH` and the test programs in `$SRC`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub(crate) struct Shell(TempDir);

pub(crate) struct Outcome {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        self.expect(0, script).stdout
    }

    #[track_caller]
    pub(crate) fn expect(&self, status: i32, script: &str) -> Outcome {
        let folder = Path::new(env!("CARGO_BIN_EXE_unspool")).parent().unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(self.0.path());
        command.env(
            "PATH",
            format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()),
        );
        command.env(
            "SRC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reports/programs"),
        );
        let toolchains = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/toolchains");
        command.env(
            "TOOLCHAINS",
            std::env::var("UNSPOOL_TOOLCHAINS").unwrap_or(toolchains.into()),
        );
        let output = command
            .env_remove("SUDO_UID")
            .env_remove("UNSPOOL_NO_SOURCE")
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            output.status.code(),
            Some(status),
            "{script}\n{stdout}{stderr}"
        );
        Outcome { stdout, stderr }
    }
}

/// The words of each row of the first table whose heading has the word `column`.
#[track_caller]
pub(crate) fn rows<'a>(text: &'a str, column: &str) -> Vec<Vec<&'a str>> {
    let lines = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows: Vec<_> = lines
        .skip_while(|words| !words.contains(&column))
        .skip(1)
        .take_while(|words| !words.is_empty())
        .collect();
    assert!(!rows.is_empty(), "no table with `{column}` in:\n{text}");
    rows
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}
