//! The cost of one sample, in BPF and in unspool's threads, beside that of a frame-pointer walk.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::{Figure, MISSING, heading, row};
use crate::side_by_side::{AGENT, Costs, Pair, RECORD, bpf_microseconds};
use crate::tools::{Stats, Tool};
use crate::workloads::{ALL, Build, HEADLINE, Workload};

const COLUMNS: [&str; 6] = [
    "Workload",
    "Frame pointers",
    "BPF",
    "Our threads",
    "BPF ÷ frame pointers",
    "Whole ÷ frame pointers",
];

/// The least time for which a real program runs before its steady state is measured.
const WARM_UP: Duration = Duration::from_secs(5);

/// The values of the columns after the first.
fn values(costs: &Costs) -> [f64; 5] {
    [
        costs.baseline,
        costs.in_bpf,
        costs.in_threads,
        costs.in_bpf / costs.baseline,
        (costs.in_bpf + costs.in_threads) / costs.baseline,
    ]
}

fn cells(runs: &[Costs]) -> Vec<String> {
    let figures = Figure::of_runs(runs.iter().map(values));
    figures.iter().map(|figure| figure.show(2)).collect()
}

/// Prints the cost of a sample to `unspool record`, after a warm-up.
pub(crate) fn fast(bench: &Bench) -> Result<()> {
    let has_lightswitch = Tool::Lightswitch.is_installed();
    let mut columns = COLUMNS.to_vec();
    columns.push("Complete, %");
    if has_lightswitch {
        columns.push("lightswitch");
    }
    let title = format!("Microseconds per sample at {} Hz", RECORD.hertz);
    heading(&title, &columns);
    for (name, workload) in ALL {
        if !bench.wants(name) {
            continue;
        }
        let mut runs = Vec::new();
        let [complete] = Figure::gather(bench.repeats, || {
            runs.push(steady_recording(bench, workload)?);
            Ok([Stats::take(bench)?.percent_complete()])
        })?;
        let mut cells = cells(&runs);
        cells.push(complete.show(1));
        if has_lightswitch {
            let mut lightswitch = Figure::default();
            if HEADLINE.contains(&name) {
                [lightswitch] =
                    Figure::gather(bench.repeats, || Ok([under_lightswitch(bench, workload)?]))?;
            }
            cells.push(lightswitch.show(1));
        }
        row(name, cells);
    }
    Ok(())
}

fn steady_recording(bench: &Bench, workload: Workload) -> Result<Costs> {
    let period = RECORD.period;
    let mut start = period;
    let mut usual_window = period;
    if workload.is_real() || matches!(workload, Workload::Java) {
        start = period * WARM_UP.div_duration_f64(period).ceil() as u32;
        usual_window = 2 * period;
    }
    let mut pair = Pair::start(bench, RECORD, workload)?;
    pair.release()?;
    let before = pair.counters_at(start)?;
    let after = pair.counters_at(start + bench.window(usual_window, period))?;
    pair.finish()?;
    Ok(after.costs_since(&before))
}

/// Microseconds in BPF per sample.
fn under_lightswitch(bench: &Bench, workload: Workload) -> Result<f64> {
    const ATTACHING: Duration = Duration::from_millis(2500);
    const WINDOW: Duration = Duration::from_millis(1500);
    let seconds = (ATTACHING + WINDOW).as_secs_f64() + 0.2;
    let command = bench.workloads.command(workload, seconds, Build::Usual)?;
    let running = Tool::Lightswitch.start(bench, RECORD.hertz, &command)?;
    sleep(ATTACHING);
    let before = running.read();
    sleep(WINDOW);
    let mut after = running.read();
    running.finish()?;
    if after.samples <= before.samples {
        return Ok(MISSING);
    }
    // Its program also runs for other processes, and returns at once. So its runs are not counted,
    // and it is taken to have the samples that one busy thread gives.
    after.samples = before.samples + WINDOW.as_secs_f64() * f64::from(RECORD.hertz);
    Ok(bpf_microseconds(&before, &after))
}

/// Prints the cost of a sample in the first three seconds of each real program, without the
/// profiler's own start and without naming. Tables are built early, in the first second.
pub(crate) fn short(bench: &Bench) -> Result<()> {
    let title = format!("Microseconds per sample over 3 s at {} Hz", RECORD.hertz);
    heading(&title, &COLUMNS);
    for (name, workload) in ALL {
        if !workload.is_real() || !bench.wants(name) {
            continue;
        }
        let mut whole_runs = Vec::new();
        let mut later_parts = Vec::new();
        for _ in 0..bench.repeats {
            // The program starts half-way through a period, so that periods end after its first
            // second and after its third.
            let mut pair = Pair::start(bench, RECORD, workload)?;
            let idle = pair.counters_at(RECORD.period / 4)?;
            pair.run_until(RECORD.period / 2)?;
            pair.release()?;
            let after_one = pair.counters_at(RECORD.period)?;
            let after_three = pair.counters_at(2 * RECORD.period)?;
            pair.finish()?;
            whole_runs.push(after_three.costs_since(&idle));
            later_parts.push(after_three.costs_since(&after_one));
        }
        row(&format!("{name}, all 3 s, with tables"), cells(&whole_runs));
        row(&format!("{name}, the last 2 s"), cells(&later_parts));
    }
    Ok(())
}

/// Prints the cost of a sample to the agent, with its naming and storing. What an interval costs
/// however empty it is, is shared among the samples of one busy CPU.
pub(crate) fn slow(bench: &Bench) -> Result<()> {
    let title = format!(
        "Microseconds per sample of the agent, at {} Hz",
        AGENT.hertz
    );
    heading(&title, &COLUMNS);
    for (name, workload) in ALL {
        // A run takes over half a minute, so the others are left out unless they are named.
        let is_usual = workload.is_real() || name == "random paths" || name == "chain of 32";
        if !bench.wants(name) || (bench.only.is_empty() && !is_usual) {
            continue;
        }
        let mut runs = Vec::new();
        for _ in 0..bench.repeats {
            runs.push(steady_agent(bench, workload)?);
        }
        row(name, cells(&runs));
    }
    Ok(())
}

fn steady_agent(bench: &Bench, workload: Workload) -> Result<Costs> {
    let interval = AGENT.period;
    let mut pair = Pair::start(bench, AGENT, workload)?;
    let warm_at = SystemTime::UNIX_EPOCH.elapsed()? + WARM_UP;
    pair.release()?;
    let into_interval = Duration::from_nanos_u128(warm_at.as_nanos() % interval.as_nanos());
    let start = WARM_UP + (interval - into_interval);
    let before = pair.counters_at(start)?;
    let after = pair.counters_at(start + bench.window(2 * interval, interval))?;
    pair.finish()?;
    std::fs::remove_dir_all(bench.workloads.path("store"))?;
    Ok(after.costs_since(&before))
}
