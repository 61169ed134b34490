//! Tables of text, and the cells that several of them have.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use unicode_width::UnicodeWidthStr;
use unspool_profile::printable;

/// A longer cell pushes the rest of its own row aside, and no other.
const WIDEST_COLUMN: usize = 72;

/// The lines of a table whose first `numbers` columns are aligned right, or none if it has no rows.
pub(crate) fn lay_out<const N: usize>(
    heading: [&str; N],
    numbers: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let has_cells = |column: usize| rows[1..].iter().any(|row| !row[column].is_empty());
    let width =
        |column: usize| rows.iter().map(|row| row[column].width()).filter(|&width| width <= WIDEST_COLUMN).max();
    let columns: Vec<_> = (0..N).filter(|&column| has_cells(column)).map(|column| (column, width(column))).collect();
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for &(column, width) in &columns {
            let padding = " ".repeat(width.unwrap_or(0).saturating_sub(row[column].width()));
            line.extend(if column < numbers { ["  ", &padding, &row[column]] } else { ["  ", &row[column], &padding] });
        }
        line.trim_end().to_owned()
    };
    if columns.is_empty() { Vec::new() } else { rows.iter().map(line).collect() }
}

/// Rounded down, so that 100.0% means all.
pub(crate) fn share(part: u64, whole: u64) -> String {
    let tenths = u128::from(part) * 1000 / u128::from(whole.max(1));
    if tenths == 0 && part > 0 { "<0.1%".into() } else { format!("{}.{}%", tenths / 10, tenths % 10) }
}

/// A function's name, cut after `longest` characters.
pub(crate) fn function(name: &str, kernel: bool, longest: usize) -> String {
    let (name, more) = name.char_indices().nth(longest).map_or((name, ""), |(end, _)| (&name[..end], "…"));
    format!("{name}{more}{}", if kernel { " [kernel]" } else { "" })
}

/// `parse.c:12`, without the folder.
pub(crate) fn place(line: Option<&(String, u32)>) -> String {
    line.map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))).unwrap_or_default()
}

/// Writes to standard output. A reader such as `head` may leave early.
pub(crate) fn print(lines: &[String]) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}
