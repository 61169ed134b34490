//! What sampling takes from the workload, timer interrupts included.

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::{Figure, MISSING, heading, row};
use crate::tools::{Running, Tool};
use crate::workloads::{ALL, Build, HEADLINE, Workload};

/// A rate that is high enough for the slowdown to show above the noise.
const HIGH_HERTZ: u32 = 19_997;
const DEFAULT_HERTZ: u32 = 997;

/// These run together and take turns on one CPU, so that what disturbs the machine disturbs all.
const RIVALS: [(Tool, Build); 5] = [
    (Tool::Nothing, Build::WithFramePointers),
    (Tool::FramePointers, Build::WithFramePointers),
    (Tool::Nothing, Build::Usual),
    (Tool::Unspool, Build::Usual),
    (Tool::Perf, Build::Usual),
];

/// One row of the table.
struct Case {
    workload: Workload,
    hertz: u32,
    seconds: f64,
}

/// Prints how much less work a workload gets done under each tool than the same build alone, and
/// how much less the build with frame pointers does than the usual one.
pub(crate) fn run(bench: &Bench) -> Result<()> {
    let columns = [
        "Workload",
        "Frame pointers",
        "unspool",
        "perf",
        "Building with frame pointers",
    ];
    heading("Work lost to sampling, %", &columns);
    for (name, workload) in ALL {
        let (rates, usual_seconds) = match workload {
            _ if !bench.wants(name) => continue,
            Workload::Sqlite => (&[HIGH_HERTZ, DEFAULT_HERTZ][..], 10.0),
            _ if HEADLINE.contains(&name) => (&[HIGH_HERTZ][..], 3.0),
            _ => continue,
        };
        for &hertz in rates {
            let case = Case {
                workload,
                hertz,
                seconds: bench
                    .window
                    .map_or(usual_seconds, |time| time.as_secs_f64()),
            };
            let figures = Figure::gather(bench.repeats, || work_lost(bench, &case))?;
            let cells = figures.map(|figure| figure.show(1));
            row(&format!("{name}, {hertz} Hz"), cells);
        }
    }
    Ok(())
}

/// The percentages of one run, in the order of the columns.
fn work_lost(bench: &Bench, case: &Case) -> Result<[f64; 4]> {
    let mut rivals = Vec::new();
    for turn in 0..RIVALS.len() {
        rivals.push(start_rival(bench, case, turn)?);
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
        framed_alone / alone,
    ];
    Ok(kept.map(|kept| 100.0 * (1.0 - kept)))
}

/// `None` if this machine lacks the tool.
fn start_rival(bench: &Bench, case: &Case, turn: usize) -> Result<Option<Running>> {
    let (tool, build) = RIVALS[turn];
    if !tool.is_installed() {
        return Ok(None);
    }
    let turn = format!("TURN={turn}/{}", RIVALS.len());
    let mut words = ["taskset", "1", "env", &turn].map(String::from).to_vec();
    words.extend(
        bench
            .workloads
            .command(case.workload, case.seconds, build)?,
    );
    tool.start(bench, case.hertz, &words).map(Some)
}
