//! What a storm of context switches, or of probed calls, costs.

use anyhow::Result;

use crate::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::{Tool, last_stats};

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
        let figures = Figure::gather(bench.repeats, || {
            let alone = Tool::Nothing.start(bench, 0, &command)?.finish(false)?;
            let recorded = Tool::Unspool
                .start_with(bench, 997, &[flag], &command)?
                .finish(false)?;
            let stats = last_stats(bench)?;
            let per_second = |amount| amount / stats("duration_seconds");
            let [before, after] =
                [&alone, &recorded].map(|run| run.output.trim().parse().unwrap_or(f64::NAN));
            Ok([
                before,
                after,
                per_second(stats("samples")),
                100.0 * per_second(recorded.own_seconds),
                stats("lost"),
            ])
        })?;
        row(
            name,
            figures
                .iter()
                .zip([2, 2, 0, 0, 0])
                .map(|(figure, decimals)| figure.show(decimals)),
        );
    }
    Ok(())
}
