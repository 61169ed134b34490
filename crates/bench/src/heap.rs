//! What a profile of the heap costs, beside heaptrack and jemalloc's profiler, and how true it is.

use std::fs::File;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use unspool_profile::{Measure, Profile};

use crate::bench::Bench;
use crate::figures::{Figure, MISSING, heading, row};
use crate::programs;
use crate::tools::Running;

const JEMALLOC: &str = "LD_PRELOAD=libjemalloc.so.2";
/// heaptrack would take minutes over the loop, so it gets this fraction of it.
const HEAPTRACKS_SHARE: u64 = 100;
const LOOP_ROUNDS: u64 = 200_000_000;
/// Each of the three sites of `traffic.c` allocates 1 MiB in a round.
const TRAFFIC_ROUNDS: u64 = 1100;

#[derive(Clone, Copy, PartialEq)]
enum Rival {
    Alone,
    Unspool,
    UnspoolWithoutRoot,
    Heaptrack,
    Jemalloc,
    JemallocsProfiler,
}

/// These run together and share one CPU, so that what disturbs the machine disturbs all.
const RIVALS: [Rival; 6] = [
    Rival::Alone,
    Rival::Unspool,
    Rival::UnspoolWithoutRoot,
    Rival::Heaptrack,
    Rival::Jemalloc,
    Rival::JemallocsProfiler,
];

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let built = programs::build(&["allocations", "traffic"], &bench.unspool)?;
    let built = built.display();
    let columns = [
        "Workload",
        "unspool",
        "Its own threads",
        "With the user walker",
        "heaptrack",
        "jemalloc's profiler",
    ];
    heading("CPU time added by a profile of the heap, %", &columns);
    for (name, command) in [
        ("malloc and free", format!("{built}/allocations ROUNDS")),
        (
            "clang++",
            "clang++ -O2 -c crates/bench/workloads/heavy.cc -o /dev/null".into(),
        ),
        (
            "Python parsing JSON",
            "/usr/bin/python3 crates/bench/workloads/parsing.py".into(),
        ),
    ] {
        if bench.wants(name) {
            let figures = Figure::gather(bench.repeats, || added_time(bench, &command))?;
            row(name, figures.map(|figure| figure.show(1)));
        }
    }
    let columns = [
        "Workload",
        "Worst error of three sites of 1.1 GiB, %",
        "Rank of a leak of 1%",
    ];
    heading("Accuracy of a profile of the heap", &columns);
    let figures = Figure::gather(bench.repeats, || {
        accuracy(bench, &format!("{built}/traffic"))
    })?;
    row("traffic", figures.map(|figure| figure.show(1)));
    Ok(())
}

/// The percentages of one run, in the order of the columns.
fn added_time(bench: &Bench, command: &str) -> Result<[f64; 5]> {
    let mut running = Vec::new();
    for rival in RIVALS {
        running.push(start(bench, rival, command)?);
    }
    let mut seconds = [MISSING; RIVALS.len()];
    let mut own_seconds = MISSING;
    for (index, each) in running.into_iter().enumerate() {
        let finished = each.finish()?;
        seconds[index] = finished.printed_number();
        if RIVALS[index] == Rival::Unspool {
            own_seconds = finished.own_seconds;
        }
    }
    let [
        alone,
        unspool,
        user_walker,
        mut heaptrack,
        jemalloc,
        profiled,
    ] = seconds;
    if command.contains("ROUNDS") {
        heaptrack *= HEAPTRACKS_SHARE as f64;
    }
    let ratios = [
        unspool / alone,
        1.0 + own_seconds / alone,
        user_walker / alone,
        heaptrack / alone,
        profiled / jemalloc,
    ];
    Ok(ratios.map(|ratio| 100.0 * (ratio - 1.0)))
}

/// It prints the CPU time of `command`.
fn start(bench: &Bench, rival: Rival, command: &str) -> Result<Running> {
    let scratch = bench.workloads.path("heap");
    let scratch = scratch.display();
    let record = format!(
        "{} record --heap --no-symbols -o {scratch}.pb.gz",
        bench.unspool.display()
    );
    let (outside, inside) = match rival {
        Rival::Alone => Default::default(),
        Rival::Unspool => (format!("{record} --"), String::new()),
        Rival::UnspoolWithoutRoot => (format!("{record} --walker user --"), String::new()),
        // Its script would go on to analyse the file.
        Rival::Heaptrack => (
            String::new(),
            "DUMP_HEAPTRACK_OUTPUT=/dev/null LD_PRELOAD=/usr/lib/heaptrack/libheaptrack_preload.so"
                .into(),
        ),
        Rival::Jemalloc => (String::new(), JEMALLOC.into()),
        Rival::JemallocsProfiler => (String::new(), format!("{JEMALLOC} MALLOC_CONF=prof:true")),
    };
    let rounds = LOOP_ROUNDS
        / if rival == Rival::Heaptrack {
            HEAPTRACKS_SHARE
        } else {
            1
        };
    let command = command.replace("ROUNDS", &rounds.to_string());
    // The loader only warns of a library that it cannot find.
    let timed = format!(
        "TIMEFORMAT='%U %S'; {{ time {inside} {command}; }} 2>&1 | awk '/preloaded/ {{ missing = 1 }} END {{ if (!missing) print $1 + $2 }}'"
    );
    let mut words = Vec::from_iter(outside.split_whitespace());
    words.extend(["taskset", "1", "bash", "-c", &timed]);
    let mut command = Command::new(words[0]);
    Running::spawn(
        command
            .args(&words[1..])
            .stdout(Stdio::piped())
            .stderr(Stdio::null()),
    )
}

fn accuracy(bench: &Bench, traffic: &str) -> Result<[f64; 2]> {
    let path = bench.workloads.path("heap.pb.gz");
    let mut record = Command::new(&bench.unspool);
    record.args(["record", "--heap", "-o"]).arg(&path);
    record
        .args(["--", traffic, &TRAFFIC_ROUNDS.to_string()])
        .output()?;
    let read = |measure| Profile::read(File::open(&path)?, Some(measure)).context("unspool failed");

    let mut worst: f64 = 0.0;
    let allocated = read(Measure::ALLOC_SPACE)?.hottest(usize::MAX);
    for site in ["small", "medium", "large"] {
        let found = allocated
            .iter()
            .find(|hot| hot.name == site)
            .map_or(0, |hot| hot.total_count);
        worst = worst.max((found as f64 / (TRAFFIC_ROUNDS << 20) as f64 - 1.0).abs());
    }
    let in_use = read(Measure::INUSE_SPACE)?.hottest(usize::MAX);
    let rank = in_use.iter().position(|hot| hot.name == "leak");
    Ok([
        100.0 * worst,
        rank.map_or(MISSING, |index| index as f64 + 1.0),
    ])
}
