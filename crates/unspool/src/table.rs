//! Tables of text, and the cells that several of them have.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use unicode_width::UnicodeWidthStr;
use unspool_profile::{printable, shortened};

/// How wide a table may be where it is not shown in a terminal.
const WIDTH_OF_A_FILE: usize = 160;
/// Names get at least this much, even if the lines then wrap.
const NARROWEST_NAMES: usize = 32;
const KERNEL: &str = " [kernel]";

/// How wide a table on this stream may be.
pub(crate) fn width_of(stream: impl AsFd) -> usize {
    terminal_size::terminal_size_of(stream).map_or(WIDTH_OF_A_FILE, |(width, _)| width.0.into())
}

/// As [`lay_out`], where `column` of each row is filled with one of `functions`, shortened to keep
/// within `width`. A function is a name, and whether it is the kernel's.
pub(crate) fn lay_out_functions<const N: usize>(
    heading: [&str; N],
    numbers: usize,
    mut rows: Vec<[String; N]>,
    column: usize,
    functions: &[(&str, bool)],
    width: usize,
) -> Vec<String> {
    let others = lay_out(heading, numbers, rows.clone())
        .iter()
        .map(|line| line.width())
        .max()
        .unwrap_or(0);
    let room = width
        .saturating_sub(others + "  ".len())
        .max(NARROWEST_NAMES);
    for (row, name) in rows.iter_mut().zip(function_names(functions, room)) {
        row[column] = name;
    }
    lay_out(heading, numbers, rows)
}

/// Each function's name in at most `width` columns, and no two alike.
pub(crate) fn function_names(functions: &[(&str, bool)], width: usize) -> Vec<String> {
    let names: Vec<_> = functions
        .iter()
        .map(|&(name, kernel)| function(name, kernel))
        .collect();
    shortened(&Vec::from_iter(names.iter().map(String::as_str)), width)
}

/// The lines of a table whose first `numbers` columns are aligned right, or none if it has no rows.
pub(crate) fn lay_out<const N: usize>(
    heading: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let has_cells = |column: usize| rows[1..].iter().any(|row| !row[column].is_empty());
    // Text in the last column needs no padding, and may be of any length.
    let is_padded = |column: usize| column < numbers || (column + 1..N).any(has_cells);
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].width())
            .max()
            .filter(|_| is_padded(column))
    };
    let columns: Vec<_> = (0..N)
        .filter(|&column| has_cells(column))
        .map(|column| (column, width(column)))
        .collect();
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for &(column, width) in &columns {
            let padding = " ".repeat(width.unwrap_or(0).saturating_sub(row[column].width()));
            line.extend(if column < numbers {
                ["  ", &padding, &row[column]]
            } else {
                ["  ", &row[column], &padding]
            });
        }
        line.trim_end().to_owned()
    };
    if columns.is_empty() {
        Vec::new()
    } else {
        rows.iter().map(line).collect()
    }
}

/// Rounded down, so that 100.0% means all.
pub(crate) fn share(part: u64, whole: u64) -> String {
    let tenths = u128::from(part) * 1000 / u128::from(whole.max(1));
    if tenths == 0 && part > 0 {
        "<0.1%".into()
    } else {
        format!("{}.{}%", tenths / 10, tenths % 10)
    }
}

/// A function's whole name.
pub(crate) fn function(name: &str, kernel: bool) -> String {
    format!("{name}{}", if kernel { KERNEL } else { "" })
}

/// `parse.c:12`, without the folder.
pub(crate) fn place(line: Option<&(String, u32)>) -> String {
    line.map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)))
        .unwrap_or_default()
}

/// Writes to standard output. A reader such as `head` may leave early.
pub(crate) fn print(lines: &[String]) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match lines
        .iter()
        .try_for_each(|line| writeln!(out, "{}", printable(line)))
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}
