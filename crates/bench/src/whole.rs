//! What a whole recording costs: CPU time up to a named profile, memory, and the delay before the
//! command starts.

use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::figures::{Figure, MISSING, heading, row};
use crate::tools::{Running, Tool};
use crate::workloads::{Build, Caches, Workload};

pub(crate) fn run(bench: &Bench) -> Result<()> {
    heading("A whole recording at 997 Hz", &["Measure", "Figure"]);

    let name = "Added to a command's start, ms";
    if bench.wants(name) {
        let [delay] = Figure::gather(3 * bench.repeats, || {
            Ok([start_delay(bench, Tool::Unspool)? - start_delay(bench, Tool::Nothing)?])
        })?;
        row(name, [delay.show(0)]);
    }

    let name = "Fixed CPU time of `record -- true`, ms";
    if bench.wants(name) {
        let [cpu] = Figure::gather(3 * bench.repeats, || Ok([fixed_milliseconds(bench)?]))?;
        row(name, [cpu.show(0)]);
    }

    for (name, workload, seconds) in [
        (
            "a small program",
            Workload::Stacks("chain", 32, Caches::Warm),
            1.0,
        ),
        ("rustc", Workload::Rustc, 5.0),
    ] {
        let name = format!("Peak memory while sampling {name}, MiB");
        if !bench.wants(&name) {
            continue;
        }
        let command = bench.workloads.command(workload, seconds, Build::Usual)?;
        let [memory] = Figure::gather(bench.repeats, || Ok([peak_mebibytes(bench, &command)?]))?;
        row(&name, [memory.show(1)]);
    }

    if bench.wants("clang++") {
        compare_with_perf(bench)?;
    }
    Ok(())
}

fn compare_with_perf(bench: &Bench) -> Result<()> {
    let clang = bench
        .workloads
        .command(Workload::Clang, 10.0, Build::Usual)?;
    let [ours, perfs, ratio] = Figure::gather(bench.repeats, || {
        let ours = unspool_seconds(bench, &clang)?;
        let perfs = perf_seconds(bench, &clang)?;
        Ok([ours, perfs, ours / perfs])
    })?;
    row(
        "CPU seconds for 10 s of clang++: unspool, BPF included",
        [ours.show(2)],
    );
    row(
        "The same: perf record and perf script, sampling excluded",
        [perfs.show(2)],
    );
    row("Ratio", [ratio.show(3)]);
    Ok(())
}

/// The CPU time of a recording of nothing, with no flags, so that it writes the default outputs.
fn fixed_milliseconds(bench: &Bench) -> Result<f64> {
    let folder = tempfile::tempdir_in(bench.workloads.path(""))?;
    let mut command = Command::new(&bench.unspool);
    command
        .args(["record", "--", "true"])
        .current_dir(&folder)
        .env_remove("DEBUGINFOD_URLS")
        .env_remove("SUDO_UID")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let finished = Running::spawn(&mut command)?.finish()?;
    ensure!(
        folder.path().join("profile.html").exists(),
        "`unspool record -- true` failed"
    );
    Ok(finished.own_seconds * 1e3)
}

fn peak_mebibytes(bench: &Bench, command: &[String]) -> Result<f64> {
    let running = Tool::Unspool.start(bench, 997, command)?;
    let peak = running.watch()?;
    running.finish()?;
    Ok(peak.mebibytes)
}

/// Milliseconds from starting the tool until its command reads the clock.
fn start_delay(bench: &Bench, tool: Tool) -> Result<f64> {
    // The kernel switches perf's scheduler hooks off a second after the last event, and the next
    // start pays for them.
    if tool == Tool::Unspool {
        std::thread::sleep(std::time::Duration::from_millis(1200));
    }
    let started = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let clock = ["date", "+%s.%N"].map(String::from);
    let output = tool.start(bench, 997, &clock)?.finish()?.output;
    let ran: f64 = output.trim().parse().context("the command did not run")?;
    Ok((ran - started) * 1e3)
}

/// The CPU time that unspool takes to make a named profile of the command.
fn unspool_seconds(bench: &Bench, command: &[String]) -> Result<f64> {
    let running = Tool::Unspool.start(bench, 997, command)?;
    let peak = running.watch()?;
    Ok(running.finish()?.own_seconds + peak.bpf_nanoseconds / 1e9)
}

/// The same for perf, without what its sampling takes in the kernel.
fn perf_seconds(bench: &Bench, command: &[String]) -> Result<f64> {
    if !Tool::Perf.is_installed() {
        return Ok(MISSING);
    }
    let recording = Tool::Perf.start(bench, 997, command)?.finish()?;
    // Inlined frames would make perf many times slower; unspool's figure includes them.
    let script = [
        "sh",
        "-c",
        "exec perf script --no-inline -i \"$0\" > /dev/null",
        &bench.workloads.text("perf.data"),
    ];
    let naming = Tool::Nothing
        .start(bench, 0, &script.map(String::from))?
        .finish()?;
    Ok(recording.own_seconds + naming.own_seconds + naming.children_seconds)
}
