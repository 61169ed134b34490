//! A folder to build and record in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::job::{Job, Outcome};
use super::recording::Recording;
use super::truth::BURN_SECONDS;

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs");
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");
const RECORD: &str = "unspool record -o out.folded -o out.pb.gz --stats out.json";

/// Without tail calls and lazy binding, the stacks are those of the source.
const CFLAGS: &str =
    "-O2 -Wall -Werror -fomit-frame-pointer -fno-optimize-sibling-calls -Wl,-z,now";

/// Defines `colours RED BLUE [FLAGS]`, which builds `colour.c` in two ways.
const COLOURS: &str = r#"colours() {
    red=$1 blue=$2; shift 2
    $CC -DNAME=red -DSIZE=40 $SRC/colour.c -o $red "$@"
    $CC -DNAME=blue -DSIZE=100 $SRC/colour.c -o $blue "$@"
}"#;

pub(crate) struct Scratch(TempDir);

impl Scratch {
    /// A new folder, open to all users, in which `script` has run. That script can call `colours`.
    #[track_caller]
    pub(crate) fn new(script: &str) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests need root");
        let scratch = Self(TempDir::new().unwrap());
        fs::set_permissions(scratch.0.path(), PermissionsExt::from_mode(0o777)).unwrap();
        scratch.run(&format!("{COLOURS}\n{script}"));
        scratch
    }

    /// Starts a shell script here. It has `unspool` on its path, and these variables:
    ///
    /// - `$SRC`, the folder of programs, and `$SCRIPTS`, the repository's scripts;
    /// - `$CC`, which is gcc with `$CFLAGS`: optimised, with no frame pointers;
    /// - `$RECORD`, which is `unspool record` with the outputs that [`Scratch::recording`] reads.
    ///
    /// The script ends at the first command that fails. But the shell ignores the failure of
    /// `! command`, and of any command before a `|`, an `&&` or a `||`, so those check nothing.
    pub(crate) fn start(&self, script: &str) -> Job {
        let binaries = Path::new(env!("CARGO_BIN_EXE_unspool")).parent().unwrap();
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        // A shell that runs the tests in the background has them ignore these signals.
        let mut shell = Command::new("env");
        shell
            .args(["--default-signal=INT,QUIT", "sh", "-ec"])
            .current_dir(self.0.path())
            .env_remove("DEBUGINFOD_URLS")
            .env_remove("SUDO_UID")
            .env("PATH", path)
            .env("SRC", SRC)
            .env("SCRIPTS", SCRIPTS)
            .env("CFLAGS", CFLAGS)
            .env("CC", format!("gcc {CFLAGS}"))
            .env("RECORD", RECORD)
            .env("BURN_SECONDS", BURN_SECONDS.to_string());
        Job::start(&mut shell, script)
    }

    /// Runs a script that must exit with `status`.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, script: &str) -> Outcome {
        self.start(script).finish().expect_status(status)
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Outcome {
        self.expect(0, script)
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub(crate) fn output(&self, script: &str) -> String {
        self.run(script).stdout
    }

    /// Starts a script, and waits until it has printed `text`.
    #[track_caller]
    pub(crate) fn start_until(&self, text: &str, script: &str) -> Job {
        let mut job = self.start(script);
        job.await_text(text);
        job
    }

    /// Starts a program, and waits until it stands in `gate` of `burn.h`.
    #[track_caller]
    pub(crate) fn start_gated(&self, command: &str) -> Job {
        self.start_until("ready", &format!("GATE=1 exec {command}"))
    }

    /// Starts `./app`, which is in `main` when this returns, and burns until it is dropped.
    #[track_caller]
    pub(crate) fn start_endless(&self) -> Job {
        let mut job = self.start_gated("env BURN_SECONDS=999 ./app");
        job.release();
        job
    }

    /// Starts a profiler for a running target, and waits until it records.
    #[track_caller]
    pub(crate) fn start_recording(&self, options: &str) -> Job {
        self.start_until("unspool: recording", &format!("exec $RECORD {options}"))
    }

    /// Waits for a profiler that must succeed, and reads what it wrote.
    #[track_caller]
    pub(crate) fn finish_recording(&self, profiler: Job) -> Recording {
        self.recording(&profiler.finish().expect_status(0))
    }

    /// Runs a script that must succeed, and reads what its `$RECORD` wrote.
    #[track_caller]
    pub(crate) fn run_recording(&self, script: &str) -> Recording {
        self.recording(&self.run(script))
    }

    #[track_caller]
    pub(crate) fn record(&self, options: &str, command: &str) -> Recording {
        self.run_recording(&format!("$RECORD {options} -- {command}"))
    }

    /// Attaches to programs that stand at their gates, and records them to their end.
    #[track_caller]
    pub(crate) fn attach(&self, options: &str, targets: Vec<Job>) -> Recording {
        let pids = Vec::from_iter(targets.iter().map(|target| target.pid().to_string()));
        let profiler = self.start_recording(&format!("{options} -p {}", pids.join(",")));
        for target in targets {
            target.finish().expect_status(0);
        }
        self.finish_recording(profiler)
    }

    /// What `$RECORD` wrote in the run that ended with `outcome`.
    #[track_caller]
    pub(crate) fn recording(&self, outcome: &Outcome) -> Recording {
        let origin = format!("`{}`\n{}", outcome.script, outcome.stderr);
        Recording::read(&self.path("out"), origin)
    }

    /// The address that `nm` gives for a symbol of `file`.
    #[track_caller]
    pub(crate) fn address_of(&self, file: &str, symbol: &str) -> u64 {
        let digits = self.output(&format!(
            "nm {file} | awk '$3 == \"{symbol}\" {{ print $1 }}'"
        ));
        u64::from_str_radix(digits.trim(), 16).expect(symbol)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Checks that the file called `name` has `text`.
    #[track_caller]
    pub(crate) fn assert_file_has(&self, name: &str, text: &str) {
        let whole = self.read(name);
        assert!(whole.contains(text), "no {text} in {name}:\n{whole:.4000}");
    }

    /// The names in this folder, hidden ones too, sorted.
    pub(crate) fn files(&self) -> Vec<String> {
        let listing = self.output("LC_ALL=C ls -A");
        listing.lines().map(String::from).collect()
    }
}
