//! Queries over a generated week of a busy host.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use unspool_store::Reader;

use crate::bench::Bench;
use crate::busy_host::{self, DAYS};
use crate::figures::{Figure, heading, row};

pub(crate) fn run(bench: &Bench) -> Result<()> {
    let folder = std::env::var_os("UNSPOOL_WEEK").map_or(bench.workloads.path("week"), Into::into);
    if !folder.exists() {
        busy_host::generate(&folder)?;
    }
    let megabytes = folder.join("profiles.db").metadata()?.len() / 1_000_000;
    heading(
        &format!("A week in {megabytes} MB, {} MB a day", megabytes / DAYS),
        &["Query", "Seconds"],
    );

    let end = Reader::open(&folder)?
        .span()?
        .map_or(SystemTime::now(), |span| span.end);
    let end = end.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
    let last_hour = format!("--since=@{}", end - 3600);
    let last_day = format!("--since=@{}", end - 24 * 3600);
    let pprof = bench.workloads.text("week.pb.gz");
    let html = bench.workloads.text("week.html");
    for (name, flags) in [
        ("an hour, to pprof", vec![&last_hour[..], "-o", &pprof]),
        ("an hour, to HTML", vec![&last_hour, "-o", &html]),
        ("a day, to pprof", vec![&last_day, "-o", &pprof]),
        (
            "the week of one service, to pprof",
            vec!["--where=unit=service0.service", "-o", &pprof],
        ),
        ("the week, to pprof", vec!["-o", &pprof]),
        ("the week, as a report", vec![]),
    ] {
        let [seconds] =
            Figure::gather(bench.repeats, || Ok([time_query(bench, &folder, &flags)?]))?;
        row(name, [seconds.show(2)]);
    }
    Ok(())
}

fn time_query(bench: &Bench, folder: &Path, flags: &[&str]) -> Result<f64> {
    let started = Instant::now();
    let status = Command::new(&bench.unspool)
        .args(["query", "--data"])
        .arg(folder)
        .args(flags)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()?;
    ensure!(status.success(), "the query with {flags:?} failed");
    Ok(started.elapsed().as_secs_f64())
}
