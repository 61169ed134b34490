//! A folder to build and record in.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{COLOURS, Job, Outcome, Recording};

/// The CPU time that a program burns.
pub(crate) const BURN_SECONDS: f64 = 0.4;

/// Without tail calls and lazy binding, the stacks are those of the source.
const FLAGS: &str = "-O2 -Wall -Werror -fomit-frame-pointer -fno-optimize-sibling-calls -Wl,-z,now";

pub(crate) struct Scratch(TempDir);

impl Scratch {
    /// A new folder, open to all users, in which `script` has run.
    #[track_caller]
    pub(crate) fn new(script: &str) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        assert_eq!(
            scratch.0.path().metadata().unwrap().uid(),
            0,
            "these tests need root"
        );
        std::fs::set_permissions(scratch.0.path(), PermissionsExt::from_mode(0o777)).unwrap();
        scratch.run(&format!("{COLOURS}\n{script}"));
        scratch
    }

    /// Starts a shell script here. It has `unspool` on its path, and these variables:
    ///
    /// - `$SRC`, the folder of programs, and `$SCRIPTS`, the repository's scripts;
    /// - `$CC`, which is gcc with `$CFLAGS`: optimised, with no frame pointers;
    /// - `$RECORD`, which is `unspool record` with the outputs that [`Scratch::recording`] reads.
    pub(crate) fn start(&self, script: &str) -> Job {
        let binaries = Path::new(env!("CARGO_BIN_EXE_unspool")).parent().unwrap();
        // A shell that runs the tests in the background has them ignore these signals.
        let mut shell = Command::new("env");
        shell
            .args(["--default-signal=INT,QUIT", "sh", "-ec"])
            .current_dir(self.0.path())
            .env_remove("DEBUGINFOD_URLS")
            .env_remove("SUDO_UID")
            .envs([
                (
                    "PATH",
                    &format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap())[..],
                ),
                (
                    "SRC",
                    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs"),
                ),
                (
                    "SCRIPTS",
                    concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts"),
                ),
                ("CFLAGS", FLAGS),
                ("CC", &format!("gcc {FLAGS}")),
                (
                    "RECORD",
                    "unspool record -o out.folded -o out.pb.gz --stats out.json",
                ),
                ("BURN_SECONDS", &BURN_SECONDS.to_string()),
            ]);
        Job::start(&mut shell, script)
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Outcome {
        self.start(script).finish().expect_status(0)
    }

    /// Starts a program, and waits until it stands at its gate.
    pub(crate) fn start_gated(&self, command: &str) -> Job {
        let mut job = self.start(&format!("GATE=1 exec {command}"));
        job.await_text("ready");
        job
    }

    /// Starts a profiler for a running target, and waits until it records.
    pub(crate) fn start_recording(&self, options: &str) -> Job {
        let mut profiler = self.start(&format!("exec $RECORD {options}"));
        profiler.await_text("unspool: recording");
        profiler
    }

    #[track_caller]
    pub(crate) fn record(&self, options: &str, command: &str) -> Recording {
        self.recording(self.run(&format!("$RECORD {options} -- {command}")))
    }

    /// Attaches to programs that stand at their gates, and records them to their end.
    #[track_caller]
    pub(crate) fn attach(&self, options: &str, targets: Vec<Job>) -> Recording {
        let pids: Vec<_> = targets
            .iter()
            .map(|target| target.pid().to_string())
            .collect();
        let profiler = self.start_recording(&format!("{options} -p {}", pids.join(",")));
        for target in targets {
            target.finish().expect_status(0);
        }
        self.recording(profiler.finish().expect_status(0))
    }

    /// What `$RECORD` wrote in the run that ended with `outcome`.
    #[track_caller]
    pub(crate) fn recording(&self, outcome: Outcome) -> Recording {
        Recording::read(
            &self.path("out"),
            format!("`{}`\n{}", outcome.script, outcome.stderr),
        )
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in this folder, hidden ones too, sorted.
    pub(crate) fn files(&self) -> Vec<String> {
        self.run("LC_ALL=C ls -A")
            .stdout
            .lines()
            .map(Into::into)
            .collect()
    }
}
