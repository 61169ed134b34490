//! What a storm of context switches, or of probed calls, costs.

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::{Stats, Tool};

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let columns = [
        "Work",
        "µs each, alone",
        "µs each, recorded",
        "Stacks a second",
        "unspool's CPU, %",
        "Lost",
    ];
    heading("Waits and calls", &columns);
    let program = bench.workloads.text("switches");
    let probe = format!("--event=uprobe:{program}:probed");
    for (name, work, flag) in [
        ("context switches", "switches", "--off-cpu"),
        ("probed calls", "calls", &probe),
    ] {
        let command = ["taskset", "1", &program, work].map(String::from);
        let [alone, recorded, stacks, cpu, lost] =
            Figure::gather(bench.repeats, || measure(bench, &command, flag))?;
        row(
            name,
            [
                alone.show(2),
                recorded.show(2),
                stacks.show(0),
                cpu.show(0),
                lost.show(0),
            ],
        );
    }
    Ok(())
}

/// Runs the command alone, and then under unspool with `flag`.
fn measure(bench: &Bench, command: &[String], flag: &str) -> Result<[f64; 5]> {
    let alone = Tool::Nothing.start(bench, 0, command)?.finish()?;
    let recorded = Tool::Unspool
        .start_with(bench, 997, &[flag], command)?
        .finish()?;
    let stats = Stats::take(bench)?;
    let seconds = stats.get("duration_seconds");
    Ok([
        alone.printed_number(),
        recorded.printed_number(),
        stats.get("samples") / seconds,
        100.0 * recorded.own_seconds / seconds,
        stats.get("lost"),
    ])
}
