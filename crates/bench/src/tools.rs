//! Runs each profiler on a command.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use unspool_linux::procfs;

use crate::baseline;
use crate::bench::Bench;
use crate::figures::MISSING;
use crate::probe::{self, Reading};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tool {
    /// No profiler.
    Nothing,
    FramePointers,
    /// `unspool record`
    Unspool,
    /// `unspool agent`, with a store in the scratch folder.
    Agent,
    Perf,
    Lightswitch,
}

impl Tool {
    pub(crate) fn is_installed(self) -> bool {
        let runs = |name| Command::new(name).arg("--help").output().is_ok();
        match self {
            Self::Perf => runs("perf"),
            Self::Lightswitch => runs("lightswitch"),
            _ => true,
        }
    }

    pub(crate) fn start(self, bench: &Bench, hertz: u32, words: &[String]) -> Result<Running> {
        self.start_with(bench, hertz, &[], words)
    }

    /// `flags` are for unspool.
    pub(crate) fn start_with(
        self,
        bench: &Bench,
        hertz: u32,
        flags: &[&str],
        words: &[String],
    ) -> Result<Running> {
        let child = self
            .launcher(bench, hertz, flags)?
            .args(words)
            .stderr(Stdio::null())
            .spawn()?;
        let attached = match self {
            Self::Lightswitch => Some(attach_lightswitch(bench, hertz, child.id())?),
            _ => None,
        };
        Ok(Running { child, attached })
    }

    /// Returns once the tool samples. The command waits for [`Held::release`].
    pub(crate) fn start_held(self, bench: &Bench, hertz: u32, words: &[String]) -> Result<Held> {
        let log = bench.workloads.path(&format!("{self:?}.log"));
        let mut child = self
            .launcher(bench, hertz, &[])?
            .args([
                "sh",
                "-c",
                "echo $$; read -r _ && exec \"$@\" >/dev/null",
                "sh",
            ])
            .args(words)
            .stdin(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
        let Ok(command_pid) = line.trim().parse() else {
            child.wait()?;
            return Err(ended_early(&log));
        };
        Ok(Held {
            running: Running {
                child,
                attached: None,
            },
            command_pid,
            log,
        })
    }

    /// A command that runs, under this tool, the words that are added to it.
    fn launcher(self, bench: &Bench, hertz: u32, flags: &[&str]) -> Result<Command> {
        let hertz = hertz.to_string();
        let file = |name| bench.workloads.text(name);
        let mut command = Command::new("env");
        command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
        command.stdout(Stdio::piped());
        match self {
            Self::Nothing | Self::Lightswitch => {}
            Self::FramePointers => {
                command.arg(std::env::current_exe()?);
                command.args([baseline::COMMAND, &file("baseline.o"), &hertz]);
            }
            Self::Unspool => {
                command.arg(&bench.unspool);
                command.args(["record", "--walker", "kernel", "-F", &hertz]);
                command.args(flags);
                command.args(["-o", &file("profile.pb.gz")]);
                command.args(["--stats", &file("stats.json"), "--"]);
            }
            Self::Agent => {
                command.arg(&bench.unspool);
                command.args(["agent", "--walker", "kernel", "-F", &hertz]);
                command.args(["--data", &file("store"), "--"]);
            }
            Self::Perf => {
                command.args(["perf", "record", "--call-graph", "dwarf"]);
                command.args(["-e", "cpu-clock", "-F", &hertz]);
                command.args(["-N", "-o", &file("perf.data")]);
            }
        }
        Ok(command)
    }
}

/// lightswitch attaches only to a running process. It needs debugfs, which is mounted for it alone.
fn attach_lightswitch(bench: &Bench, hertz: u32, pid: u32) -> Result<Child> {
    let script =
        "mount -t debugfs none /sys/kernel/debug; exec lightswitch --sample-freq $0 --pids $1";
    let child = Command::new("unshare")
        .args(["--mount", "sh", "-c", script])
        .args([hertz.to_string(), pid.to_string()])
        .current_dir(bench.workloads.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(child)
}

/// A profiler at work.
pub(crate) struct Running {
    child: Child,
    /// The profiler, if it did not launch the command itself.
    attached: Option<Child>,
}

/// What a whole run cost.
pub(crate) struct Finished {
    pub(crate) output: String,
    /// The CPU time of the first process alone, and of its children.
    pub(crate) own_seconds: f64,
    pub(crate) children_seconds: f64,
}

impl Finished {
    /// The measurement that the workload has printed.
    pub(crate) fn printed_number(&self) -> f64 {
        self.output.trim().parse().unwrap_or(MISSING)
    }
}

impl Running {
    /// Starts a command that is a profiler, with the words that it has.
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        Ok(Self {
            child: command.spawn()?,
            attached: None,
        })
    }

    pub(crate) fn read(&self) -> Reading {
        Reading::of(self.attached.as_ref().unwrap_or(&self.child).id())
    }

    /// Reads the counters until the end, and gives the highest of each. Only the time in which BPF
    /// programs are loaded counts.
    pub(crate) fn watch(&self) -> Result<Reading> {
        let mut peak = Reading::default();
        while self.await_exit(WaitPidFlag::WNOHANG)? == WaitStatus::StillAlive {
            let now = self.read();
            if now.samples > 0.0 {
                peak = Reading {
                    mebibytes: peak.mebibytes.max(now.mebibytes),
                    descriptors: peak.descriptors.max(now.descriptors),
                    ..now
                };
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(peak)
    }

    /// Waits for the end.
    pub(crate) fn finish(mut self) -> Result<Finished> {
        self.await_exit(WaitPidFlag::empty())?;
        let pid = self.child.id();
        let own_seconds = probe::cpu_seconds(pid).context("cannot read CPU times")?;
        let children_seconds = probe::children_seconds(pid).context("cannot read CPU times")?;
        if let Some(attached) = &mut self.attached {
            attached.kill()?;
            attached.wait()?;
        }
        let output = String::from_utf8_lossy(&self.child.wait_with_output()?.stdout).into_owned();
        Ok(Finished {
            output,
            own_seconds,
            children_seconds,
        })
    }

    /// Leaves the process unreaped, so that its CPU times can still be read.
    fn await_exit(&self, flags: WaitPidFlag) -> Result<WaitStatus> {
        let process = Id::Pid(Pid::from_raw(self.child.id() as i32));
        Ok(waitid(
            process,
            flags | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
        )?)
    }
}

/// A profiler whose command starts and stops when we say. Dropping it stops the command too.
pub(crate) struct Held {
    running: Running,
    command_pid: u32,
    /// What the profiler and the command have written to standard error.
    log: PathBuf,
}

impl Held {
    pub(crate) fn command_pid(&self) -> u32 {
        self.command_pid
    }

    pub(crate) fn release(&mut self) -> Result<()> {
        let mut gate = self.running.child.stdin.take().context("no pipe")?;
        Ok(gate.write_all(b"\n")?)
    }

    /// The profiler's counters. It is an error if the command has ended.
    pub(crate) fn read(&self) -> Result<Reading> {
        let reading = self.running.read();
        if !self.is_command_running() {
            return Err(ended_early(&self.log));
        }
        Ok(reading)
    }

    /// Ends the command, and waits for the profiler.
    pub(crate) fn stop(mut self) -> Result<()> {
        self.end_command();
        self.running.child.wait()?;
        Ok(())
    }

    /// A pid that has been given to another process has another parent.
    fn is_command_running(&self) -> bool {
        procfs::parent(self.command_pid) == Some(self.running.child.id())
    }

    fn end_command(&self) {
        if self.is_command_running() {
            let _ = kill(Pid::from_raw(self.command_pid as i32), Signal::SIGTERM);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.end_command();
    }
}

fn ended_early(log: &Path) -> anyhow::Error {
    let messages = std::fs::read_to_string(log).unwrap_or_default();
    anyhow!("a profiler or its workload ended early:\n{messages}")
}

/// The `--stats` of a run of unspool.
pub(crate) struct Stats(serde_json::Value);

impl Stats {
    /// Those of the last run. The file is deleted, lest a failed run seem to have them.
    pub(crate) fn take(bench: &Bench) -> Result<Self> {
        let path = bench.workloads.path("stats.json");
        let bytes = std::fs::read(&path).context("unspool failed")?;
        std::fs::remove_file(path)?;
        Ok(Self(serde_json::from_slice(&bytes)?))
    }

    pub(crate) fn get(&self, name: &str) -> f64 {
        self.0[name].as_f64().unwrap_or(MISSING)
    }

    /// Of the samples that have a stack in user space.
    pub(crate) fn percent_complete(&self) -> f64 {
        100.0 * self.get("complete") / (self.get("samples") - self.get("no_user_stack"))
    }
}
