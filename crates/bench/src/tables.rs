//! The size of tables, and the time to build them beside one plain pass of gimli over the same
//! rows.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection};
use unspool_elf::Elf;
use unspool_unwind_build::compile;

use crate::bench::Bench;
use crate::figures::{Figure, heading, row};

const REFERENCE_FILES: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu/libc.so.6",
    "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
    "/usr/lib/x86_64-linux-gnu/libLLVM-14.so.1",
    "/usr/bin/node",
];

/// Each of the reference files that this machine has, with its name.
pub(crate) fn files() -> Vec<(&'static str, Elf)> {
    let mut files = Vec::new();
    for path in REFERENCE_FILES {
        let name = path.rsplit('/').next().unwrap_or(path);
        match Elf::open(Path::new(path)) {
            Ok(file) => files.push((name, file)),
            Err(error) => eprintln!("left out: {path}: {error}"),
        }
    }
    files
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
    let mut all_sources = 0;
    let mut all_tables = 0;
    for (name, file) in files() {
        let source = file.section(".eh_frame").context("no .eh_frame")?.size;
        let table = compile(&file, None)?.table.bytes() as u64;
        all_sources += source;
        all_tables += table;
        let [build, pass] = Figure::gather(3 * bench.repeats, || {
            let build = milliseconds(|| Ok(compile(&file, None)?))?;
            Ok([build, milliseconds(|| gimli_pass(&file))?])
        })?;
        let mut cells = size_cells(source, table);
        cells.extend([build.show(1), pass.show(1)]);
        row(name, cells);
    }
    let mut cells = size_cells(all_sources, all_tables);
    cells.extend([String::new(), String::new()]);
    row("all", cells);
    Ok(())
}

fn size_cells(source: u64, table: u64) -> Vec<String> {
    let ratio = table as f64 / source as f64;
    vec![source.to_string(), table.to_string(), format!("{ratio:.2}")]
}

fn milliseconds<T>(work: impl Fn() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    black_box(work()?);
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Reads the section and visits every row of every FDE, keeping nothing.
fn gimli_pass(file: &Elf) -> Result<usize> {
    let header = file.section(".eh_frame").context("no .eh_frame")?;
    let data = file.read_section(header)?;
    let section = EhFrame::new(&data, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(header.address.0);
    let mut context = UnwindContext::new();
    let mut entries = section.entries(&bases);
    let mut count = 0;
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(partial) = entry {
            let fde = partial.parse(EhFrame::cie_from_offset)?;
            let mut rows = fde.rows(&section, &bases, &mut context)?;
            while let Ok(Some(row)) = rows.next_row() {
                black_box(row);
                count += 1;
            }
        }
    }
    Ok(count)
}
