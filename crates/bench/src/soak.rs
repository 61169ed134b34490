//! What the agent takes over half an hour: first beside steady services, then with a churn of
//! processes and binaries.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::bench::Bench;
use crate::figures::{heading, row};
use crate::probe::{Reading, cpu_seconds};

#[derive(Clone, Copy)]
enum Work {
    Steady,
    Churn,
}

/// The minutes of each row of the table, and the work in them.
const STAGES: [(u64, Work); 7] = [
    (2, Work::Steady),
    (4, Work::Steady),
    (4, Work::Steady),
    (5, Work::Churn),
    (5, Work::Churn),
    (5, Work::Churn),
    (5, Work::Steady),
];

/// The agent's counters at the end of a stage, and their peaks within it.
#[derive(Default)]
struct Stage {
    last: Reading,
    /// Since the agent started, BPF included.
    cpu_seconds: f64,
    peak_mebibytes: f64,
    peak_descriptors: f64,
}

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let mut agent = start_agent(bench)?;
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
    // `soak.sh` churns while this file exists.
    let switch = bench.workloads.path("churn");
    let mut minute = 0;
    let mut before = Stage::default();
    for (minutes, work) in STAGES {
        let work = match work {
            Work::Churn => {
                std::fs::write(&switch, "")?;
                "churn"
            }
            Work::Steady => {
                if switch.exists() {
                    std::fs::remove_file(&switch)?;
                }
                "steady"
            }
        };
        let stage = watch(agent.id(), 60 * minutes)?;
        let seconds = 60.0 * minutes as f64;
        let cells = [
            work.into(),
            format!(
                "{:.0}",
                (stage.last.bpf_runs - before.last.bpf_runs) / seconds
            ),
            format!(
                "{:.3}",
                100.0 * (stage.cpu_seconds - before.cpu_seconds) / seconds
            ),
            format!("{:.0}", stage.last.mebibytes),
            format!("{:.0}", stage.peak_mebibytes),
            format!("{:.0}", stage.last.descriptors),
            format!("{:.0}", stage.peak_descriptors),
        ];
        row(&format!("{minute}–{}", minute + minutes), cells);
        minute += minutes;
        before = stage;
    }
    kill(Pid::from_raw(agent.id() as i32), Signal::SIGTERM)?;
    agent.wait()?;
    Ok(())
}

fn start_agent(bench: &Bench) -> Result<Child> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/soak.sh");
    let agent = Command::new(&bench.unspool)
        .args(["agent", "--data", &bench.workloads.text("soak"), "--"])
        .args(["nice", "-19", "sh", script, &bench.workloads.text("")])
        .env_remove("DEBUGINFOD_URLS")
        .env_remove("SUDO_UID")
        .stdout(Stdio::null())
        .spawn()?;
    Ok(agent)
}

/// Reads the agent's counters once a second.
fn watch(pid: u32, seconds: u64) -> Result<Stage> {
    let mut stage = Stage::default();
    for _ in 0..seconds {
        std::thread::sleep(Duration::from_secs(1));
        stage.last = Reading::of(pid);
        stage.peak_mebibytes = stage.peak_mebibytes.max(stage.last.mebibytes);
        stage.peak_descriptors = stage.peak_descriptors.max(stage.last.descriptors);
    }
    let own_seconds = cpu_seconds(pid).context("the agent has ended")?;
    stage.cpu_seconds = own_seconds + stage.last.bpf_nanoseconds / 1e9;
    Ok(stage)
}
