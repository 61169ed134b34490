//! A running script, and how it ended.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::patience::{PATIENCE, comes_true};

/// A script in a process group of its own, which is killed if the script is dropped unfinished.
pub(crate) struct Job {
    script: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    patience: Duration,
}

/// How a script ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) script: String,
    /// As a shell would report it.
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Job {
    pub(super) fn start(shell: &mut Command, script: &str) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = shell
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Self {
            script: script.into(),
            child,
            stdout,
            stderr,
            patience: PATIENCE,
        }
    }

    /// For a script that may rightly take longer than most.
    pub(crate) fn allow(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Closes its standard input. A program that waits in `gate` of `burn.h` then goes on.
    pub(crate) fn release(&mut self) {
        self.child.stdin = None;
    }

    /// Its standard output so far.
    pub(crate) fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// Its standard error so far.
    pub(crate) fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Both of those.
    pub(crate) fn printed(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// The host and port of the first URL that it has printed to standard error.
    #[track_caller]
    pub(crate) fn announced_address(&self) -> String {
        let said = self.stderr();
        let (_, rest) = said.split_once("://").expect(&said);
        let (address, _) = rest.split_once('/').expect(&said);
        address.into()
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub(crate) fn await_text(&mut self, text: &str) {
        self.await_that(|job| !job.is_running() || job.printed().contains(text));
        let printed = self.printed();
        assert!(
            printed.contains(text),
            "`{}` never printed {text:?}:\n{printed}",
            self.script
        );
    }

    /// Waits until each thread of its first process sleeps or has exited.
    #[track_caller]
    pub(crate) fn await_asleep(&mut self) {
        self.await_that(|job| job.is_asleep());
    }

    fn is_asleep(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        threads.all(|thread| {
            let status = fs::read_to_string(thread.unwrap().path().join("status"));
            status.is_ok_and(|text| text.contains("State:\tS") || text.contains("State:\tZ"))
        })
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes its standard input, and waits for its end.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Outcome {
        self.release();
        self.await_that(|job| !job.is_running());
        let status = self.child.wait().unwrap();
        Outcome {
            script: self.script.clone(),
            status: match status.signal() {
                Some(signal) => 128 + signal,
                None => status.code().unwrap(),
            },
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    fn await_that(&mut self, holds: impl Fn(&mut Self) -> bool) {
        let came_true = comes_true(self.patience, || holds(self));
        assert!(came_true, "`{}` hangs:\n{}", self.script, self.printed());
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn expect_status(self, expected: i32) -> Self {
        assert!(
            self.status == expected,
            "`{}` exited with {}, not {expected}:\n{}{}",
            self.script,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Checks that one line of standard error has all of `words`.
    #[track_caller]
    pub(crate) fn assert_said(&self, words: &[&str]) {
        assert!(
            !words.is_empty() && !words.contains(&""),
            "any line has {words:?}"
        );
        let has_words = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(
            self.stderr.lines().any(has_words),
            "`{}` did not say {words:?}:\n{}",
            self.script,
            self.stderr
        );
    }

    /// Checks that standard error has `text` exactly once.
    #[track_caller]
    pub(crate) fn assert_said_once(&self, text: &str) {
        assert_eq!(self.stderr.matches(text).count(), 1, "{self:?}");
    }

    /// The first three whole numbers that follow `text` in standard error.
    #[track_caller]
    pub(super) fn three_numbers_after(&self, text: &str) -> [u64; 3] {
        let (_, rest) = self.stderr.split_once(text).expect(&self.stderr);
        let rest = rest.replace(',', "");
        let mut numbers = rest.split_whitespace().filter_map(|word| word.parse().ok());
        std::array::from_fn(|_| numbers.next().expect(&self.stderr))
    }
}
