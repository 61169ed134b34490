//! How time and memory grow with ten times the work, and what happens under overload.

use anyhow::Result;

use crate::Bench;
use crate::figures::{Figure, heading, row};
use crate::tools::{Tool, last_stats};

const MOST_LIBRARIES: u32 = 2000;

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
    let scale = |kind: &str, count: u32, milliseconds: u32| {
        vec![
            program.clone(),
            kind.into(),
            count.to_string(),
            milliseconds.to_string(),
        ]
    };
    let mut cases = Vec::new();
    for (kind, most, milliseconds) in [
        ("processes", 2000, 2),
        ("threads", 2000, 2),
        ("libraries", MOST_LIBRARIES, 2),
        ("mappings", 60_000, 1000),
    ] {
        cases.extend([most / 10, most].map(|count| {
            (
                format!("{count} {kind}"),
                997,
                &[][..],
                scale(kind, count, milliseconds),
            )
        }));
    }
    cases.extend([1, 10].map(|seconds| {
        (
            format!("{seconds} s"),
            997,
            &[][..],
            scale("threads", 1, 1000 * seconds),
        )
    }));
    let overload = [
        bench.workloads.text("stacks"),
        "storm".into(),
        "1000".into(),
        "3".into(),
    ];
    cases.push((
        "overload: 1,000-frame storm, 50 kHz, 4M limit".into(),
        50_000,
        &["--memory-limit", "4M"],
        overload.into(),
    ));

    for (name, hertz, flags, command) in cases
        .into_iter()
        .filter(|case| case.0.contains(&bench.only))
    {
        let figures = Figure::gather(bench.repeats.min(3), || {
            let run = Tool::Unspool
                .start_with(bench, hertz, flags, &command)?
                .finish(true)?;
            let stats = last_stats(bench)?;
            let complete = 100.0 * stats("complete") / (stats("samples") - stats("no_user_stack"));
            let cpu = run.own_seconds * 1e3 + run.peak.bpf_nanoseconds / 1e6;
            Ok([
                cpu,
                run.peak.mebibytes,
                run.peak.descriptors,
                stats("samples"),
                complete,
                stats("lost"),
            ])
        })?;
        row(
            &name,
            figures
                .iter()
                .zip([0, 1, 0, 0, 1, 0])
                .map(|(figure, decimals)| figure.show(decimals)),
        );
    }
    Ok(())
}
