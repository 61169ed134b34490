//! What a whole recording costs: CPU time up to a named profile, memory, and the delay before the
//! command starts.

use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::Tool;
use crate::workloads::Workload;

pub(crate) fn run(bench: &Bench) -> Result<()> {
    heading("A whole recording at 997 Hz", &["Measure", "Figure"]);
    let command = |workload, seconds| {
        bench
            .workloads
            .command(workload, seconds, false)
            .context("no such workload")
    };

    let [delay] = Figure::gather(3 * bench.repeats, || {
        Ok([start_delay(bench, Tool::Unspool)? - start_delay(bench, Tool::Nothing)?])
    })?;
    row("Added to a command's start, ms", [delay.show(0)]);

    for (name, workload, seconds) in [
        ("a small program", Workload::Stacks("chain", 32, false), 1.0),
        ("rustc", Workload::Rustc, 5.0),
    ] {
        let peak = || {
            Ok([Tool::Unspool
                .start(bench, 997, &command(workload, seconds)?)?
                .finish(true)?
                .peak
                .mebibytes])
        };
        let [memory] = Figure::gather(bench.repeats, peak)?;
        row(
            &format!("Peak memory while sampling {name}, MiB"),
            [memory.show(1)],
        );
    }

    let clang = command(Workload::Clang, 10.0)?;
    let [ours, perfs, ratio] = Figure::gather(bench.repeats.min(3), || {
        let run = Tool::Unspool.start(bench, 997, &clang)?.finish(true)?;
        let ours = run.own_seconds + run.peak.bpf_nanoseconds / 1e9;
        let perfs = if Tool::Perf.is_installed() {
            perf_seconds(bench, &clang)?
        } else {
            f64::NAN
        };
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

/// Milliseconds from starting the tool until its command reads the clock.
fn start_delay(bench: &Bench, tool: Tool) -> Result<f64> {
    // The kernel switches perf's scheduler hooks off a second after the last event, and the next
    // start pays for them.
    if tool == Tool::Unspool {
        std::thread::sleep(std::time::Duration::from_millis(1200));
    }
    let started = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let output = tool
        .start(bench, 997, &["date".into(), "+%s.%N".into()])?
        .finish(false)?
        .output;
    Ok((output
        .trim()
        .parse::<f64>()
        .context("the command did not run")?
        - started)
        * 1e3)
}

fn perf_seconds(bench: &Bench, command: &[String]) -> Result<f64> {
    let recording = Tool::Perf.start(bench, 997, command)?.finish(false)?;
    // Inlined frames would make perf many times slower; unspool's figure includes them.
    let script = [
        "sh",
        "-c",
        "exec perf script --no-inline -i \"$0\" > /dev/null",
        &bench.workloads.text("perf.data"),
    ];
    let naming = Tool::Nothing
        .start(bench, 0, &script.map(String::from))?
        .finish(false)?;
    Ok(recording.own_seconds + naming.own_seconds + naming.children_seconds)
}
