//! `/tmp/perf-PID.map`: lines of `START SIZE NAME`, with both numbers in hexadecimal.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use unspool_elf::Source;

use super::entries::{Entries, Entry, Written};
use unspool_linux::perf;
use unspool_linux::procfs;

pub(super) const MAX_BYTES: u64 = 128 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
/// Covers coarse file times, and how late we may hear of a process that is gone already.
const SLACK: Duration = Duration::from_secs(2);

/// Where a process's map would be, and what tells it from another's.
pub(super) struct Place {
    /// As the process sees it.
    pub(super) path: PathBuf,
    root: Option<File>,
    /// The process's ids, unless it was gone.
    users: Vec<u32>,
    not_before: SystemTime,
    /// When it was last found missing.
    pub(super) looked_at: u64,
}

impl Place {
    pub(super) fn of(pid: u32) -> io::Result<Self> {
        let numbers = |key| {
            procfs::status_words(pid, key)
                .iter()
                .filter_map(|word| word.parse().ok())
                .collect::<Vec<u32>>()
        };
        Ok(Self {
            path: format!("/tmp/perf-{}.map", numbers("NSpid").last().unwrap_or(&pid)).into(),
            root: procfs::foreign_root(pid).map(File::open).transpose()?,
            users: numbers("Uid"),
            not_before: SystemTime::now() - procfs::age(pid).unwrap_or_default() - SLACK,
            looked_at: 0,
        })
    }

    /// `None` while there is no map, or only that of an earlier process with this pid.
    pub(super) fn open(&mut self) -> Result<Option<File>, String> {
        let before = perf::now();
        let inside = self.path.strip_prefix("/").unwrap_or(&self.path);
        let path = self
            .root
            .as_ref()
            .map_or(Path::new("/").into(), unspool_elf::path_of)
            .join(inside);
        let is_ours =
            |found: &std::fs::Metadata| found.modified().is_ok_and(|time| time >= self.not_before);
        let Some(entry) = path.symlink_metadata().ok().filter(is_ours) else {
            self.looked_at = before;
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
    /// Inside a line that is too long.
    is_skipping: bool,
    /// The number of the first bad line, and how many there are.
    pub(super) bad: Option<(u64, u64)>,
}

impl Parser {
    /// Takes the whole lines from `pending`.
    pub(super) fn take(&mut self, pending: &mut Vec<u8>, written: Written, entries: &mut Entries) {
        let whole = pending
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1);
        for line in pending[..whole].split_inclusive(|&byte| byte == b'\n') {
            self.lines += 1;
            let line = line
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(line)
                .trim_ascii();
            match (std::mem::take(&mut self.is_skipping), parse(line)) {
                (false, Some((start, size, name))) => {
                    let entry = Entry {
                        start,
                        size,
                        written,
                        name: entries.keep(name),
                        lines: 0..0,
                    };
                    entries.mapped.get_or_insert_default().push(entry);
                }
                (false, None) if line.is_empty() => {}
                _ => self.bad.get_or_insert((self.lines, 0)).1 += 1,
            }
        }
        pending.drain(..whole);
        if pending.len() > MAX_LINE_BYTES {
            (*pending, self.is_skipping) = (vec![0], true);
        }
    }
}

fn parse(mut line: &[u8]) -> Option<(u64, u32, &[u8])> {
    let mut number = || {
        let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
        line = rest.trim_ascii_start();
        let digits = word
            .strip_prefix(b"0x")
            .or(word.strip_prefix(b"0X"))
            .unwrap_or(word);
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (start, size) = (number()?, number()?);
    start.checked_add(size)?;
    Some((start, size.try_into().ok()?, line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_writers_spell_them_however_they_are_cut_up() {
        let text = "\u{feff}10 8 plain\n0x0020 0x8 two  words\r\n\nzz 1 bad\n30\t8\tZoë\n40 8\nffffffffffffffff 8 wraps\n";
        for piece in [1, 7, 1000] {
            let (mut parser, mut entries, mut pending) =
                (Parser::default(), Entries::default(), Vec::new());
            for bytes in text.as_bytes().chunks(piece) {
                pending.extend(bytes);
                parser.take(&mut pending, Written::default(), &mut entries);
            }
            let found: Vec<_> = entries
                .mapped
                .iter()
                .flatten()
                .map(|entry| (entry.start, entries.text(&entry.name)))
                .collect();
            assert_eq!(
                found,
                [
                    (0x10, &b"plain"[..]),
                    (0x20, b"two  words"),
                    (0x30, "Zoë".as_bytes())
                ]
            );
            assert_eq!(parser.bad, Some((4, 3)));
        }
    }
}
