//! The names that a JIT compiler has left for its code, in lines of `START SIZE NAME`.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use unspool_elf::Source;

use super::ranges::Ranges;

const MOST_BYTES: u64 = 128 << 20;

/// It is empty if there is no such file. The lines have no times, so the last for an address holds.
pub(super) fn read(path: &Path) -> Ranges<Rc<str>> {
    let mut names = Ranges::default();
    let Ok(file) = Source::open_regular(path) else {
        return names;
    };
    let lines = BufReader::new(file.take(MOST_BYTES)).split(b'\n');
    for line in lines.map_while(Result::ok) {
        if let Some((addresses, name)) = parse(&String::from_utf8_lossy(&line)) {
            names.insert(addresses, name.into());
        }
    }
    names
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let start = number(start)?;
    Some((start..start.checked_add(number(size)?)?, name.trim_start()))
}
