//! The size of tables, and the time to build them beside one plain pass of gimli over the same
//! rows.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection};
use unspool_elf::Elf;
use unspool_unwind_build::compile;

use crate::Bench;
use crate::figures::{Figure, heading, row};

/// Each of the reference files that this machine has.
pub(crate) fn files() -> impl Iterator<Item = (&'static str, Elf)> {
    let libraries = ["libc.so.6", "libcrypto.so.3", "libLLVM-14.so.1"]
        .map(|name| (name, "/usr/lib/x86_64-linux-gnu"));
    libraries
        .into_iter()
        .chain([("node", "/usr/bin")])
        .filter_map(|(name, folder)| {
            let file = Elf::open(&Path::new(folder).join(name));
            Some((
                name,
                file.inspect_err(|error| eprintln!("left out: {folder}/{name}: {error}"))
                    .ok()?,
            ))
        })
}

pub(crate) fn run(bench: &Bench) -> Result<()> {
    heading(
        "Tables",
        &[
            "File",
            ".eh_frame, bytes",
            "Table, bytes",
            "Ratio",
            "Build, ms",
            "gimli pass, ms",
        ],
    );
    let sizes = |source: u64, table: u64| {
        [
            source.to_string(),
            table.to_string(),
            format!("{:.2}", table as f64 / source as f64),
        ]
    };
    let (mut all_sources, mut all_tables) = (0, 0);
    for (name, file) in files() {
        let (source, table) = (
            file.section(".eh_frame").context("no .eh_frame")?.size,
            compile(&file, None)?.table.bytes() as u64,
        );
        (all_sources, all_tables) = (all_sources + source, all_tables + table);
        let ours = || Ok(compile(&file, None)?);
        let times = Figure::gather(3 * bench.repeats, || {
            Ok([milliseconds(ours)?, milliseconds(|| gimli_pass(&file))?])
        })?;
        row(
            name,
            sizes(source, table)
                .into_iter()
                .chain(times.map(|time| time.show(1))),
        );
    }
    row(
        "all",
        sizes(all_sources, all_tables)
            .into_iter()
            .chain([String::new(), String::new()]),
    );
    Ok(())
}

fn milliseconds<T>(work: impl Fn() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    black_box(work()?);
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Reads the section and visits every row of every FDE, keeping nothing.
fn gimli_pass(file: &Elf) -> Result<usize> {
    let header = file.section(".eh_frame").context("no .eh_frame")?;
    let data = header.data(file)?;
    let (section, bases) = (
        EhFrame::new(&data, LittleEndian),
        BaseAddresses::default().set_eh_frame(header.address.0),
    );
    let (mut context, mut entries, mut count) = (UnwindContext::new(), section.entries(&bases), 0);
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(partial) = entry {
            let fde = partial.parse(EhFrame::cie_from_offset)?;
            let mut rows = fde.rows(&section, &bases, &mut context)?;
            while let Ok(Some(row)) = rows.next_row() {
                count += usize::from(black_box(row).start_address() > 0);
            }
        }
    }
    Ok(count)
}
