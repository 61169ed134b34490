//! What the agent takes over half an hour: first beside steady services, then with a churn of
//! processes and binaries.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Bench;
use crate::figures::{heading, row};
use crate::probe::{Reading, cpu_seconds};

/// Minutes, and whether there is churn in them.
const STAGES: [(u64, bool); 7] = [
    (2, false),
    (4, false),
    (4, false),
    (5, true),
    (5, true),
    (5, true),
    (5, false),
];

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let (script, churn) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/soak.sh"),
        bench.workloads.path("churn"),
    );
    let mut agent = Command::new(&bench.unspool);
    agent.args([
        "agent",
        "--data",
        &bench.workloads.text("soak"),
        "--",
        "nice",
        "-19",
        "sh",
        script,
        &bench.workloads.text(""),
    ]);
    let mut agent = agent
        .env_remove("DEBUGINFOD_URLS")
        .env_remove("SUDO_UID")
        .stdout(Stdio::null())
        .spawn()?;
    let columns = [
        "Minutes",
        "Work",
        "Samples a second",
        "CPU with BPF, % of a core",
        "Memory, MiB",
        "Its peak",
        "Descriptors",
        "Their peak",
    ];
    heading("The agent at 19 Hz", &columns);
    let (mut minute, mut before) = (0, (0.0, 0.0));
    for (minutes, has_churn) in STAGES {
        let _ = if has_churn {
            std::fs::write(&churn, "")
        } else {
            std::fs::remove_file(&churn)
        };
        let read = |_| {
            std::thread::sleep(Duration::from_secs(1));
            Reading::of(agent.id())
        };
        let readings: Vec<_> = (0..60 * minutes).map(read).collect();
        let (last, peak) = (readings[readings.len() - 1], |of: fn(&Reading) -> f64| {
            readings.iter().map(of).fold(0.0, f64::max)
        });
        let now = (
            last.bpf_runs,
            cpu_seconds(agent.id()).context("the agent has ended")? + last.bpf_nanoseconds / 1e9,
        );
        let seconds = readings.len() as f64;
        let figures = [
            last.mebibytes,
            peak(|each| each.mebibytes),
            last.descriptors,
            peak(|each| each.descriptors),
        ];
        let work = if has_churn { "churn" } else { "steady" };
        let cells = [
            work.into(),
            format!("{:.0}", (now.0 - before.0) / seconds),
            format!("{:.3}", 100.0 * (now.1 - before.1) / seconds),
        ];
        row(
            &format!("{minute}–{}", minute + minutes),
            cells
                .into_iter()
                .chain(figures.map(|figure| format!("{figure:.0}"))),
        );
        (minute, before) = (minute + minutes, now);
    }
    kill(Pid::from_raw(agent.id() as i32), Signal::SIGTERM)?;
    Ok(agent.wait().map(drop)?)
}
