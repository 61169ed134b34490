//! Tables of text, and the cells that several of them have.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use unicode_width::UnicodeWidthStr;
use unspool_profile::{printable, shortened};

/// How wide a table may be where it is not shown in a terminal.
const WIDTH_OF_A_FILE: usize = 160;
/// Names get at least this much, even if the lines then wrap.
const NARROWEST_NAMES: usize = 32;
/// Before each column.
const GAP: &str = "  ";

/// A table of `N` columns. One that is empty in every row is left out, with its heading.
pub(crate) struct Table<const N: usize> {
    heading: [String; N],
    /// So many columns, from the first, hold numbers and are aligned right.
    number_columns: usize,
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(heading: [&str; N], number_columns: usize) -> Self {
        Self {
            heading: heading.map(String::from),
            number_columns,
            rows: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, row: [String; N]) {
        self.rows
            .push(row.map(|cell| printable(&cell).into_owned()));
    }

    /// Fills an empty `column` with one name for each row, shortened to keep the table within
    /// `width`.
    pub(crate) fn fill_with_names(&mut self, column: usize, names: &[impl Display], width: usize) {
        let used = self
            .lines()
            .iter()
            .map(|line| line.width())
            .max()
            .unwrap_or(0);
        let room = width.saturating_sub(used + GAP.len()).max(NARROWEST_NAMES);
        for (row, name) in self.rows.iter_mut().zip(short_names(names, room)) {
            row[column] = printable(&name).into_owned();
        }
    }

    /// The lines of a table that has the first `limit` of `count` things.
    pub(crate) fn lines_of_first(&self, limit: usize, count: usize) -> Vec<String> {
        let mut lines = self.lines();
        if count > limit {
            lines.push(format!("  and {} more; see -n", count - limit));
        }
        lines
    }

    /// The heading and the rows, or nothing if there are no rows.
    pub(crate) fn lines(&self) -> Vec<String> {
        let has_cells = |&column: &usize| self.rows.iter().any(|row| !row[column].is_empty());
        let columns: Vec<usize> = (0..N).filter(has_cells).collect();
        if columns.is_empty() {
            return Vec::new();
        }
        let all_rows = || std::iter::once(&self.heading).chain(&self.rows);
        let mut widths = [0; N];
        for &column in &columns {
            // Text in the last column needs no padding, and may be of any length.
            if column < self.number_columns || Some(&column) != columns.last() {
                widths[column] = all_rows().map(|row| row[column].width()).max().unwrap_or(0);
            }
        }

        let mut lines = Vec::new();
        for row in all_rows() {
            let mut line = String::new();
            for &column in &columns {
                let cell = &row[column];
                let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
                if column < self.number_columns {
                    line.extend([GAP, &padding, cell]);
                } else {
                    line.extend([GAP, cell, &padding]);
                }
            }
            lines.push(line.trim_end().to_owned());
        }
        lines
    }
}

/// Each name in at most `width` columns, and no two alike.
pub(crate) fn short_names(
    names: impl IntoIterator<Item = impl Display>,
    width: usize,
) -> Vec<String> {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    shortened(&names, width)
}

/// How wide a table on this stream may be.
pub(crate) fn width_of(stream: impl AsFd) -> usize {
    terminal_size::terminal_size_of(stream).map_or(WIDTH_OF_A_FILE, |(width, _)| width.0.into())
}

/// A percentage. It is rounded down, so that 100.0% means all.
pub(crate) fn share(part: u64, whole: u64) -> String {
    let tenths = u128::from(part) * 1000 / u128::from(whole.max(1));
    if tenths == 0 && part > 0 {
        "<0.1%".into()
    } else {
        format!("{}.{}%", tenths / 10, tenths % 10)
    }
}

/// `parse.c:12`, without the folder.
pub(crate) fn place(line: Option<&(String, u32)>) -> String {
    match line {
        Some((file, line)) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
        None => String::new(),
    }
}

/// Writes lines to standard output.
pub(crate) fn print(lines: &[String]) -> Result<()> {
    print_with(|out| {
        for line in lines {
            writeln!(out, "{}", printable(line))?;
        }
        Ok(())
    })
}

/// Has `write` write to standard output. It is no error if a reader such as `head` leaves early.
pub(crate) fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}
