//! Runs each profiler on a command.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::probe::{self, Reading};
use crate::{Bench, baseline};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tool {
    /// No profiler.
    Nothing,
    FramePointers,
    Unspool,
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
        let (hertz, file) = (hertz.to_string(), |name| bench.workloads.text(name));
        let mut command = Command::new("env");
        match self {
            Self::Nothing | Self::Lightswitch => &mut command,
            Self::FramePointers => command.arg(std::env::current_exe()?).args([
                baseline::COMMAND,
                &file("baseline.o"),
                &hertz,
            ]),
            Self::Unspool => {
                command
                    .arg(&bench.unspool)
                    .args(["record", "--walker", "kernel", "-F", &hertz])
                    .args(flags);
                command.args([
                    "-o",
                    &file("profile.pb.gz"),
                    "--stats",
                    &file("stats.json"),
                    "--",
                ])
            }
            Self::Perf => command.args([
                "perf",
                "record",
                "--call-graph",
                "dwarf",
                "-e",
                "cpu-clock",
                "-F",
                &hertz,
                "-N",
                "-o",
                &file("perf.data"),
            ]),
        };
        let child = command
            .args(words)
            .env_remove("DEBUGINFOD_URLS")
            .env_remove("SUDO_UID")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        if self != Self::Lightswitch {
            return Ok(Running {
                child,
                attached: None,
            });
        }
        // It attaches to running processes only, and needs debugfs.
        let script =
            "mount -t debugfs none /sys/kernel/debug; exec lightswitch --sample-freq $0 --pids $1";
        let mut attach = Command::new("unshare");
        attach
            .args([
                "--mount",
                "sh",
                "-c",
                script,
                &hertz,
                &child.id().to_string(),
            ])
            .current_dir(file(""));
        Ok(Running {
            child,
            attached: Some(attach.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?),
        })
    }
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
    /// The highest of each counter.
    pub(crate) peak: Reading,
}

impl Running {
    pub(crate) fn read(&self) -> Reading {
        Reading::of(self.attached.as_ref().unwrap_or(&self.child).id())
    }

    /// Waits for the end. With `watch`, the counters are read for as long as BPF programs are
    /// running.
    pub(crate) fn finish(mut self, watch: bool) -> Result<Finished> {
        let pid = self.child.id();
        let flags = WaitPidFlag::WEXITED
            | WaitPidFlag::WNOWAIT
            | if watch {
                WaitPidFlag::WNOHANG
            } else {
                WaitPidFlag::empty()
            };
        let mut peak = Reading::default();
        while waitid(Id::Pid(Pid::from_raw(pid as i32)), flags)? == WaitStatus::StillAlive {
            let now = self.read();
            if now.bpf_runs > 0.0 {
                peak = Reading {
                    mebibytes: peak.mebibytes.max(now.mebibytes),
                    descriptors: peak.descriptors.max(now.descriptors),
                    ..now
                };
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let (own_seconds, children_seconds) =
            probe::final_seconds(pid).context("cannot read CPU times")?;
        if let Some(attached) = &mut self.attached {
            attached.kill()?;
            attached.wait()?;
        }
        let output = String::from_utf8_lossy(&self.child.wait_with_output()?.stdout).into_owned();
        Ok(Finished {
            output,
            own_seconds,
            children_seconds,
            peak,
        })
    }
}

/// The `--stats` of unspool's last run.
pub(crate) fn last_stats(bench: &Bench) -> Result<impl Fn(&str) -> f64 + use<>> {
    let path = bench.workloads.path("stats.json");
    let stats: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).context("unspool failed")?)?;
    std::fs::remove_file(path)?;
    Ok(move |name: &str| stats[name].as_f64().unwrap_or(f64::NAN))
}
