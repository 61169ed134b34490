//! How time and memory grow with ten times the work, and what happens under overload.

use anyhow::Result;

use crate::bench::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::{Stats, Tool};

const MOST_LIBRARIES: u32 = 2000;

/// One row of the table.
struct Case {
    name: String,
    hertz: u32,
    /// For unspool.
    flags: &'static [&'static str],
    command: Vec<String>,
}

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let columns = [
        "Work",
        "CPU, ms",
        "Peak memory, MiB",
        "Descriptors",
        "Samples",
        "Complete, %",
        "Lost",
    ];
    heading("Scale: unspool's whole cost, BPF included", &columns);
    let program = bench.workloads.text("scale");
    for index in 0..MOST_LIBRARIES {
        std::fs::copy(format!("{program}.so"), format!("{program}.{index}"))?;
    }
    for case in cases(bench) {
        if !bench.wants(&case.name) {
            continue;
        }
        let [cpu, memory, descriptors, samples, complete, lost] =
            Figure::gather(bench.repeats, || measure(bench, &case))?;
        let cells = [
            cpu.show(0),
            memory.show(1),
            descriptors.show(0),
            samples.show(0),
            complete.show(1),
            lost.show(0),
        ];
        row(&case.name, cells);
    }
    Ok(())
}

fn cases(bench: &Bench) -> Vec<Case> {
    let mut cases = Vec::new();
    for (kind, most, milliseconds) in [
        ("processes", 2000, 2),
        ("threads", 2000, 2),
        ("libraries", MOST_LIBRARIES, 2),
        ("mappings", 60_000, 1000),
    ] {
        for count in [most / 10, most] {
            cases.push(spread(bench, kind, count, milliseconds));
        }
    }
    for seconds in [1, 10] {
        cases.push(Case {
            name: format!("{seconds} s"),
            ..spread(bench, "threads", 1, 1000 * seconds)
        });
    }
    let stacks = bench.workloads.text("stacks");
    cases.push(Case {
        name: "overload: 1,000-frame storm, 50 kHz, 4M limit".into(),
        hertz: 50_000,
        flags: &["--memory-limit", "4M"],
        command: [&stacks, "storm", "1000", "3"].map(String::from).into(),
    });
    cases
}

/// A run of `scale.c`, which spreads its work over `count` things of one kind.
fn spread(bench: &Bench, kind: &str, count: u32, milliseconds: u32) -> Case {
    let program = bench.workloads.text("scale");
    Case {
        name: format!("{count} {kind}"),
        hertz: 997,
        flags: &[],
        command: vec![
            program,
            kind.into(),
            count.to_string(),
            milliseconds.to_string(),
        ],
    }
}

fn measure(bench: &Bench, case: &Case) -> Result<[f64; 6]> {
    let running = Tool::Unspool.start_with(bench, case.hertz, case.flags, &case.command)?;
    let peak = running.watch()?;
    let finished = running.finish()?;
    let stats = Stats::take(bench)?;
    Ok([
        finished.own_seconds * 1e3 + peak.bpf_nanoseconds / 1e6,
        peak.mebibytes,
        peak.descriptors,
        stats.get("samples"),
        stats.percent_complete(),
        stats.get("lost"),
    ])
}
