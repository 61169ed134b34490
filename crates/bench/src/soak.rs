//! What the agent takes beside steady services, and with a churn of processes and binaries.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::bench::Bench;
use crate::figures::{heading, row};
use crate::probe::Reading;
use crate::side_by_side::AGENT;

#[derive(Clone, Copy)]
enum Work {
    Steady,
    Churn,
}

/// The length of each row of the table, and the work in it.
const SOAK: [(Duration, Work); 7] = [
    (Duration::from_mins(2), Work::Steady),
    (Duration::from_mins(4), Work::Steady),
    (Duration::from_mins(4), Work::Steady),
    (Duration::from_mins(5), Work::Churn),
    (Duration::from_mins(5), Work::Churn),
    (Duration::from_mins(5), Work::Churn),
    (Duration::from_mins(5), Work::Steady),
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

/// Half an hour of both kinds of work.
pub(crate) fn run(bench: &Bench) -> Result<()> {
    run_stages(bench, &SOAK)
}

/// The churn alone. The first row holds the agent's start, and its first sight of each program.
pub(crate) fn churn(bench: &Bench) -> Result<()> {
    let warm_up = 3 * AGENT.period;
    let window = bench.window(9 * AGENT.period, AGENT.period);
    run_stages(bench, &[(warm_up, Work::Churn), (window, Work::Churn)])
}

fn run_stages(bench: &Bench, stages: &[(Duration, Work)]) -> Result<()> {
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
    let mut elapsed = Duration::ZERO;
    let mut before = Stage::default();
    for &(length, work) in stages {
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
        let stage = watch(&mut agent, length)?;
        let seconds = length.as_secs_f64();
        let cells = [
            work.into(),
            format!(
                "{:.0}",
                (stage.last.samples - before.last.samples) / seconds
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
        row(
            &format!("{}–{}", minutes(elapsed), minutes(elapsed + length)),
            cells,
        );
        elapsed += length;
        before = stage;
    }
    kill(Pid::from_raw(agent.id() as i32), Signal::SIGTERM)?;
    agent.wait()?;
    std::fs::remove_dir_all(bench.workloads.path("soak"))?;
    Ok(())
}

fn minutes(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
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
fn watch(agent: &mut Child, length: Duration) -> Result<Stage> {
    let mut stage = Stage::default();
    let began = Instant::now();
    for second in 1..=length.as_secs() {
        std::thread::sleep(Duration::from_secs(second).saturating_sub(began.elapsed()));
        stage.last = Reading::of(agent.id());
        ensure!(agent.try_wait()?.is_none(), "the agent has ended");
        stage.peak_mebibytes = stage.peak_mebibytes.max(stage.last.mebibytes);
        stage.peak_descriptors = stage.peak_descriptors.max(stage.last.descriptors);
    }
    stage.cpu_seconds = stage.last.cpu_seconds + stage.last.bpf_nanoseconds / 1e9;
    Ok(stage)
}
