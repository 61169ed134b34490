//! A running script.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// A script in a process group of its own, which is killed if the script is dropped unfinished.
pub(crate) struct Job {
    script: String,
    child: Child,
    streams: [NamedTempFile; 2],
    patience: Duration,
}

/// How a script ended.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub(crate) script: String,
    /// As a shell would report it.
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Job {
    pub(super) fn start(shell: &mut Command, script: &str) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = streams.each_ref().map(|file| file.reopen().unwrap());
        let child = shell
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn();
        Self {
            script: script.into(),
            child: child.unwrap(),
            streams,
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

    /// Closes its standard input, which opens a program's gate.
    pub(crate) fn release(&mut self) {
        self.child.stdin.take();
    }

    /// Waits until it has printed `text`.
    pub(crate) fn await_text(&mut self, text: &str) {
        self.poll(|job| {
            let has_ended = !job.is_running();
            let printed = job.printed().concat();
            assert!(
                !has_ended || printed.contains(text),
                "`{}` never printed {text:?}:\n{printed}",
                job.script
            );
            printed.contains(text)
        });
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) fn finish(mut self) -> Outcome {
        self.release();
        self.poll(|job| !job.is_running());
        let status = self.child.wait().unwrap();
        let status = status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap());
        let [stdout, stderr] = self.printed();
        Outcome {
            script: self.script.clone(),
            status,
            stdout,
            stderr,
        }
    }

    fn poll(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + self.patience;
        while !is_done(self) {
            assert!(
                Instant::now() < deadline,
                "`{}` hangs:\n{}",
                self.script,
                self.printed().concat()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Its standard output and error so far.
    pub(crate) fn printed(&self) -> [String; 2] {
        self.streams
            .each_ref()
            .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned())
    }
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
        let Self {
            script,
            status,
            stdout,
            stderr,
        } = &self;
        assert!(
            *status == expected,
            "`{script}` exited with {status}, not {expected}:\n{stdout}{stderr}"
        );
        self
    }

    /// Checks that one line of standard error has all of `words`.
    #[track_caller]
    pub(crate) fn assert_said(&self, words: &[&str]) {
        let has_said = self
            .stderr
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word)));
        assert!(
            has_said,
            "`{}` did not say {words:?}:\n{}",
            self.script, self.stderr
        );
    }
}
