//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, with both numbers in hexadecimal.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use unspool_elf::Source;
use unspool_linux::{perf, procfs};

use super::entries::{Entries, Entry, Written};

/// No more of a perf map is read.
pub const MAX_BYTES: u64 = 128 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
/// Covers coarse file times, and how late we may hear of a process that is gone already.
const SLACK: Duration = Duration::from_secs(2);

/// Where a process's map would be, and what tells it from another's.
pub(super) struct Place {
    /// As the process sees it.
    pub(super) path: PathBuf,
    /// The process's root directory, if that is not ours.
    root: Option<File>,
    /// The process's user ids, unless it was gone.
    users: Vec<u32>,
    not_before: SystemTime,
    /// When it was last found missing.
    pub(super) missing_at: u64,
}

impl Place {
    pub(super) fn of(pid: u32) -> io::Result<Self> {
        // The process names its map by the pid that it has in its own namespace.
        let own_pid = procfs::status_numbers(pid, "NSpid").pop().unwrap_or(pid);
        Ok(Self {
            path: format!("/tmp/perf-{own_pid}.map").into(),
            root: procfs::foreign_root(pid).map(File::open).transpose()?,
            users: procfs::status_numbers(pid, "Uid"),
            not_before: SystemTime::now() - procfs::age(pid).unwrap_or_default() - SLACK,
            missing_at: 0,
        })
    }

    /// `None` while there is no map, or only that of an earlier process with this pid.
    pub(super) fn open(&mut self) -> Result<Option<File>, String> {
        let before = perf::now();
        let path = match (&self.root, self.path.strip_prefix("/")) {
            (Some(root), Ok(inside)) => unspool_elf::path_of(root).join(inside),
            _ => self.path.clone(),
        };
        let is_recent =
            |found: &Metadata| found.modified().is_ok_and(|time| time >= self.not_before);
        let Some(entry) = path.symlink_metadata().ok().filter(is_recent) else {
            self.missing_at = before;
            return Ok(None);
        };
        let file = Source::open_regular(&path).map_err(|error| error.to_string())?;
        let found = file.metadata().map_err(|error| error.to_string())?;
        if (found.dev(), found.ino()) != (entry.dev(), entry.ino()) {
            return Err("it is a link".into());
        }
        // Anyone can write to /tmp. A process may have given up root since.
        if found.uid() != 0 && !self.users.is_empty() && !self.users.contains(&found.uid()) {
            return Err("it belongs to another user than its process".into());
        }
        Ok(Some(file))
    }
}

#[derive(Default)]
pub(super) struct Parser {
    lines: u64,
    /// The start of the current line has been dropped, because the line is too long.
    is_skipping: bool,
    pub(super) bad_lines: Option<BadLines>,
}

/// The lines that have been skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BadLines {
    first: u64,
    count: u64,
}

impl BadLines {
    pub(super) fn describe(self, map_name: &str) -> String {
        let mut text = format!("line {} of {map_name} is not START SIZE NAME", self.first);
        if self.count > 1 {
            text += &format!(", nor are {} more", self.count - 1);
        }
        text
    }
}

impl Parser {
    /// Takes the whole lines from `pending`.
    pub(super) fn take(&mut self, pending: &mut Vec<u8>, written: Written, entries: &mut Entries) {
        let last_newline = pending.iter().rposition(|&byte| byte == b'\n');
        let whole = last_newline.map_or(0, |last| last + 1);
        for line in pending[..whole].split_inclusive(|&byte| byte == b'\n') {
            self.take_line(line, written, entries);
        }
        pending.drain(..whole);
        if pending.len() > MAX_LINE_BYTES {
            *pending = Vec::new();
            self.is_skipping = true;
        }
    }

    fn take_line(&mut self, line: &[u8], written: Written, entries: &mut Entries) {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

        self.lines += 1;
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let line = line.trim_ascii();
        if self.is_skipping {
            self.is_skipping = false;
            self.count_bad_line();
        } else if let Some(entry) = parse(line, written, entries) {
            entries.mapped.get_or_insert_default().push(entry);
        } else if !line.is_empty() {
            self.count_bad_line();
        }
    }

    fn count_bad_line(&mut self) {
        let first = self.lines;
        let bad = self.bad_lines.get_or_insert(BadLines { first, count: 0 });
        bad.count += 1;
    }
}

fn parse(line: &[u8], written: Written, entries: &mut Entries) -> Option<Entry> {
    let (addresses, name) = split_line(line)?;
    Some(Entry {
        start: addresses.start,
        size: (addresses.end - addresses.start).try_into().ok()?,
        written,
        name: entries.keep(name),
        lines: 0..0,
    })
}

/// The addresses and the name in a line of a perf map, which has no space around it.
pub fn split_line(mut line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let start = take_number(&mut line)?;
    let size = take_number(&mut line)?;
    Some((start..start.checked_add(size)?, line))
}

/// Takes a hexadecimal number, and the spaces that must follow it, from the start of `line`.
fn take_number(line: &mut &[u8]) -> Option<u64> {
    let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    *line = rest.trim_ascii_start();
    let digits = match word {
        [b'0', b'x' | b'X', digits @ ..] => digits,
        digits => digits,
    };
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_writers_spell_them_however_they_are_cut_up() {
        let text = "\u{feff}10 8 plain\n0x0020 0x8 two  words\r\n\nzz 1 bad\n30\t8\tZoë\n40 8\nffffffffffffffff 8 wraps\n";
        for piece in [1, 7, 1000] {
            let mut parser = Parser::default();
            let mut entries = Entries::default();
            let mut pending = Vec::new();
            for bytes in text.as_bytes().chunks(piece) {
                pending.extend(bytes);
                parser.take(&mut pending, Written::default(), &mut entries);
            }
            let mut found = Vec::new();
            for entry in entries.mapped.iter().flatten() {
                let name = str::from_utf8(entries.text(&entry.name)).unwrap();
                found.push((entry.start, name));
            }
            assert_eq!(
                found,
                [(0x10, "plain"), (0x20, "two  words"), (0x30, "Zoë")]
            );
            assert_eq!(parser.bad_lines, Some(BadLines { first: 4, count: 3 }));
        }
    }
}
