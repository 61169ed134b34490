//! The names that a JIT compiler has left for its code, in lines of `START SIZE NAME`.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use unspool_elf::Source;
use unspool_runtimes::perf_map::{MAX_BYTES, split_line};

use super::ranges::Ranges;

/// It is empty if there is no such file. The lines have no times, so the last for an address holds.
pub(super) fn read(path: &Path) -> Ranges<Rc<str>> {
    let mut names = Ranges::default();
    let Ok(file) = Source::open_regular(path) else {
        return names;
    };
    let lines = BufReader::new(file.take(MAX_BYTES)).split(b'\n');
    for line in lines.map_while(Result::ok) {
        if let Some((addresses, name)) = split_line(line.trim_ascii()) {
            names.insert(addresses, String::from_utf8_lossy(name).into());
        }
    }
    names
}
