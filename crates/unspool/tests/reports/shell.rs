//! Scripts in a folder of their own, with `unspool` on the `PATH` and the test programs in `$SRC`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reports/programs");
/// Where `scripts/toolchains` puts its releases, unless `UNSPOOL_TOOLCHAINS` is set.
const TOOLCHAINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/toolchains");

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

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        self.expect(0, script).stdout
    }

    /// Runs a script that must exit with `status`. It ends at the first command that fails, even
    /// one inside a pipeline.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, script: &str) -> Outcome {
        let binaries = Path::new(env!("CARGO_BIN_EXE_unspool")).parent().unwrap();
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        let toolchains = std::env::var("UNSPOOL_TOOLCHAINS").unwrap_or(TOOLCHAINS.into());
        let output = Command::new("bash")
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("SRC", SRC)
            .env("TOOLCHAINS", toolchains)
            .env_remove("SUDO_UID")
            .env_remove("UNSPOOL_NO_SOURCE")
            .output()
            .unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let exited_with = output.status.code();
        assert_eq!(exited_with, Some(status), "{script}\n{stdout}{stderr}");
        Outcome { stdout, stderr }
    }
}

impl Outcome {
    /// Checks that standard error has `text`.
    #[track_caller]
    pub(crate) fn assert_said(&self, text: &str) {
        assert_contains(&self.stderr, &[text]);
    }
}

/// The words of each row of the first table whose heading has the word `column`.
#[track_caller]
pub(crate) fn rows<'a>(text: &'a str, column: &str) -> Vec<Vec<&'a str>> {
    let rows: Vec<_> = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()))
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
