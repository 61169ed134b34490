//! The cost of one sample in the steady state, and what sampling takes from the workload.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::{Tool, last_stats};
use crate::workloads::{ALL, Workload};

const NONE: f64 = f64::NAN;

/// The workloads on which the slower comparisons are made.
const HEADLINE: [&str; 3] = ["chain of 32", "chain of 120", "random paths"];

/// Microseconds per sample inside and outside the BPF program, over `seconds` after a warm-up.
fn measure(
    bench: &Bench,
    tool: Tool,
    workload: Workload,
    hertz: u32,
    seconds: f64,
) -> Result<(f64, f64)> {
    let warm_up = if tool == Tool::Lightswitch {
        2.5
    } else {
        1.0 + 50.0 / f64::from(hertz)
    };
    let command = bench.workloads.command(
        workload,
        warm_up + seconds + 0.2,
        tool == Tool::FramePointers,
    );
    let Some(command) = command.filter(|_| tool.is_installed()) else {
        return Ok((NONE, NONE));
    };
    let running = tool.start(bench, hertz, &command)?;
    let [before, after] = [warm_up, seconds].map(|wait| {
        sleep(Duration::from_secs_f64(wait));
        running.read()
    });
    running.finish(false)?;
    // lightswitch's program also runs, and returns at once, for other processes; one busy thread
    // gives this many samples.
    let samples = if tool == Tool::Lightswitch {
        seconds * f64::from(hertz)
    } else {
        after.bpf_runs - before.bpf_runs
    };
    let per_sample = |nanoseconds: f64| {
        if after.bpf_runs > before.bpf_runs {
            nanoseconds / samples / 1e3
        } else {
            NONE
        }
    };
    Ok((
        per_sample(after.bpf_nanoseconds - before.bpf_nanoseconds),
        per_sample(after.cpu_nanoseconds - before.cpu_nanoseconds),
    ))
}

pub(crate) fn costs(bench: &Bench, hertz: u32, seconds: f64) -> Result<()> {
    let columns = [
        "Workload",
        "Frame pointers",
        "unspool",
        "Ratio",
        "unspool outside BPF",
        "Complete, %",
        "lightswitch",
    ];
    heading(&format!("Microseconds per sample at {hertz} Hz"), &columns);
    for (name, workload) in ALL
        .into_iter()
        .filter(|(name, _)| name.contains(&bench.only))
    {
        // Neither of the others sees a process that is gone within a period.
        let is_storm = matches!(workload, Workload::Stacks("storm", ..));
        let figures = Figure::gather(bench.repeats, || {
            let other = |tool, applies: bool| {
                anyhow::Ok(if applies {
                    measure(bench, tool, workload, hertz, seconds)?.0
                } else {
                    NONE
                })
            };
            let baseline = other(Tool::FramePointers, !is_storm)?;
            let (inside, outside) = measure(bench, Tool::Unspool, workload, hertz, seconds)?;
            let stats = last_stats(bench)?;
            let complete = 100.0 * stats("complete") / (stats("samples") - stats("no_user_stack"));
            let lightswitch = other(Tool::Lightswitch, HEADLINE.contains(&name))?;
            Ok([
                baseline,
                inside,
                inside / baseline,
                outside,
                complete,
                lightswitch,
            ])
        })?;
        row(
            name,
            figures
                .iter()
                .zip([2, 2, 2, 2, 1, 1])
                .map(|(figure, decimals)| figure.show(decimals)),
        );
    }
    Ok(())
}

pub(crate) fn slowdown(bench: &Bench) -> Result<()> {
    const HERTZ: u32 = 19_997;
    /// They take turns on one CPU. Each is a tool, and whether its workload has frame pointers.
    const RIVALS: [(Tool, bool); 5] = [
        (Tool::Nothing, true),
        (Tool::FramePointers, true),
        (Tool::Nothing, false),
        (Tool::Unspool, false),
        (Tool::Perf, false),
    ];
    heading(
        &format!("Work lost to sampling at {HERTZ} Hz, %"),
        &["Workload", "Frame pointers", "unspool", "perf"],
    );
    let chosen = ALL.into_iter().filter(|(name, _)| HEADLINE.contains(name));
    for (name, workload) in chosen.filter(|(name, _)| name.contains(&bench.only)) {
        let start = |turn, (tool, frame_pointers): (Tool, bool)| {
            let command = bench
                .workloads
                .command(workload, 3.0, frame_pointers)
                .filter(|_| tool.is_installed())?;
            let in_turn = [
                "taskset",
                "1",
                "env",
                &format!("TURN={turn}/{}", RIVALS.len()),
            ]
            .map(String::from);
            Some(tool.start(bench, HERTZ, &[&in_turn, &command[..]].concat()))
        };
        let figures = Figure::gather(bench.repeats, || {
            let running: Vec<_> = (0..)
                .zip(RIVALS)
                .map(|(turn, rival)| start(turn, rival))
                .collect();
            let mut work = [NONE; RIVALS.len()];
            for (work, running) in work
                .iter_mut()
                .zip(running)
                .filter_map(|(work, running)| Some((work, running?)))
            {
                *work = running?
                    .finish(false)?
                    .output
                    .trim()
                    .parse()
                    .unwrap_or(NONE);
            }
            let [framed_alone, framed, alone, ours, perfs] = work;
            Ok([framed / framed_alone, ours / alone, perfs / alone]
                .map(|kept| 100.0 * (1.0 - kept)))
        })?;
        row(name, figures.map(|figure| figure.show(1)));
    }
    Ok(())
}
