//! The cost of one sample in the steady state, and what sampling takes from the workload.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::{Figure, MISSING, heading, row};
use crate::tools::{Running, Stats, Tool};
use crate::workloads::{ALL, Build, Workload};

/// The workloads on which the slower comparisons are made.
const HEADLINE: [&str; 3] = ["chain of 32", "chain of 120", "random paths"];

/// How often samples are taken, and for how long they are measured after a warm-up.
#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub(crate) hertz: u32,
    pub(crate) seconds: f64,
}

/// Microseconds per sample.
struct Cost {
    in_bpf: f64,
    outside_bpf: f64,
}

impl Cost {
    const MISSING: Self = Self {
        in_bpf: MISSING,
        outside_bpf: MISSING,
    };
}

/// Prints the cost of a sample of each workload.
pub(crate) fn costs(bench: &Bench, sampling: Sampling) -> Result<()> {
    let columns = [
        "Workload",
        "Frame pointers",
        "unspool",
        "Ratio",
        "unspool outside BPF",
        "Complete, %",
        "lightswitch",
    ];
    heading(
        &format!("Microseconds per sample at {} Hz", sampling.hertz),
        &columns,
    );
    for (name, workload) in ALL {
        if !bench.wants(name) {
            continue;
        }
        let [baseline, in_bpf, ratio, outside_bpf, complete, lightswitch] =
            Figure::gather(bench.repeats, || compare(bench, name, workload, sampling))?;
        let cells = [
            baseline.show(2),
            in_bpf.show(2),
            ratio.show(2),
            outside_bpf.show(2),
            complete.show(1),
            lightswitch.show(1),
        ];
        row(name, cells);
    }
    Ok(())
}

/// Runs each tool once, and gives the values of one row.
fn compare(bench: &Bench, name: &str, workload: Workload, sampling: Sampling) -> Result<[f64; 6]> {
    // The baseline does not see a process that is gone within a period.
    let baseline = if matches!(workload, Workload::Stacks("storm", ..)) {
        Cost::MISSING
    } else {
        measure(bench, Tool::FramePointers, workload, sampling)?
    };
    let ours = measure(bench, Tool::Unspool, workload, sampling)?;
    let stats = Stats::take(bench)?;
    let lightswitch = if HEADLINE.contains(&name) {
        measure(bench, Tool::Lightswitch, workload, sampling)?
    } else {
        Cost::MISSING
    };
    Ok([
        baseline.in_bpf,
        ours.in_bpf,
        ours.in_bpf / baseline.in_bpf,
        ours.outside_bpf,
        stats.percent_complete(),
        lightswitch.in_bpf,
    ])
}

fn measure(bench: &Bench, tool: Tool, workload: Workload, sampling: Sampling) -> Result<Cost> {
    let Sampling { hertz, seconds } = sampling;
    let warm_up = match tool {
        Tool::Lightswitch => 2.5,
        _ => 1.0 + 50.0 / f64::from(hertz),
    };
    let build = match tool {
        Tool::FramePointers => Build::WithFramePointers,
        _ => Build::Usual,
    };
    let Some(command) = bench
        .workloads
        .command(workload, warm_up + seconds + 0.2, build)
    else {
        return Ok(Cost::MISSING);
    };
    if !tool.is_installed() {
        return Ok(Cost::MISSING);
    }

    let running = tool.start(bench, hertz, &command)?;
    sleep(Duration::from_secs_f64(warm_up));
    let before = running.read();
    sleep(Duration::from_secs_f64(seconds));
    let after = running.read();
    running.finish()?;
    if after.bpf_runs <= before.bpf_runs {
        return Ok(Cost::MISSING);
    }

    let samples = match tool {
        // lightswitch's program also runs for other processes, and returns at once. So its runs are
        // not counted, and it is taken to have the samples that one busy thread gives.
        Tool::Lightswitch => seconds * f64::from(hertz),
        _ => after.bpf_runs - before.bpf_runs,
    };
    Ok(Cost {
        in_bpf: (after.bpf_nanoseconds - before.bpf_nanoseconds) / samples / 1e3,
        outside_bpf: (after.cpu_nanoseconds - before.cpu_nanoseconds) / samples / 1e3,
    })
}

/// The slowdown is measured at a rate that is high enough to show above the noise.
const SLOWDOWN_HERTZ: u32 = 19_997;

/// These run together and take turns on one CPU, so that what disturbs the machine disturbs all.
const RIVALS: [(Tool, Build); 5] = [
    (Tool::Nothing, Build::WithFramePointers),
    (Tool::FramePointers, Build::WithFramePointers),
    (Tool::Nothing, Build::Usual),
    (Tool::Unspool, Build::Usual),
    (Tool::Perf, Build::Usual),
];

/// Prints how much less work a workload gets done under each tool.
pub(crate) fn slowdown(bench: &Bench) -> Result<()> {
    heading(
        &format!("Work lost to sampling at {SLOWDOWN_HERTZ} Hz, %"),
        &["Workload", "Frame pointers", "unspool", "perf"],
    );
    for (name, workload) in ALL {
        if HEADLINE.contains(&name) && bench.wants(name) {
            let figures = Figure::gather(bench.repeats, || work_lost(bench, workload))?;
            row(name, figures.map(|figure| figure.show(1)));
        }
    }
    Ok(())
}

/// The percentage of its work that a workload loses under frame pointers, unspool and perf.
fn work_lost(bench: &Bench, workload: Workload) -> Result<[f64; 3]> {
    let mut rivals = Vec::new();
    for turn in 0..RIVALS.len() {
        rivals.push(start_rival(bench, workload, turn)?);
    }
    let mut work = [MISSING; RIVALS.len()];
    for (turn, rival) in rivals.into_iter().enumerate() {
        if let Some(running) = rival {
            work[turn] = running.finish()?.printed_number();
        }
    }
    let [framed_alone, framed, alone, under_unspool, under_perf] = work;
    let kept = [
        framed / framed_alone,
        under_unspool / alone,
        under_perf / alone,
    ];
    Ok(kept.map(|kept| 100.0 * (1.0 - kept)))
}

/// `None` if this machine lacks the tool, or the workload has no such build.
fn start_rival(bench: &Bench, workload: Workload, turn: usize) -> Result<Option<Running>> {
    let (tool, build) = RIVALS[turn];
    let Some(command) = bench.workloads.command(workload, 3.0, build) else {
        return Ok(None);
    };
    if !tool.is_installed() {
        return Ok(None);
    }
    let turn = format!("TURN={turn}/{}", RIVALS.len());
    let mut words = ["taskset", "1", "env", &turn].map(String::from).to_vec();
    words.extend(command);
    tool.start(bench, SLOWDOWN_HERTZ, &words).map(Some)
}
