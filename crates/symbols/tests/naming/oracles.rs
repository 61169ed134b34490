//! What binutils and LLVM say of a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use unspool_symbols::Line;

use crate::support::output;

/// The addresses of each function that `nm` lists, by its mangled name. They are empty if it has no
/// size.
pub(crate) fn functions(path: &Path, options: &[&str]) -> BTreeMap<String, Range<u64>> {
    let listing = output(
        Command::new("nm")
            .args(["--defined-only", "--format=posix"])
            .args(options)
            .arg(path),
    );
    listing.lines().filter_map(parse_function).collect()
}

/// Reads `NAME TYPE ADDRESS [SIZE]`, if the type is that of code.
fn parse_function(line: &str) -> Option<(String, Range<u64>)> {
    let mut fields = line.split_whitespace();
    let name = fields.next()?.split('@').next()?;
    if !"TtWi".contains(fields.next()?) {
        return None;
    }
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let start = fields.next().map_or(0, hex);
    let size = fields.next().map_or(0, hex);
    Some((name.to_owned(), start..start + size))
}

/// Every address of the functions whose mangled names hold one of these words.
pub(crate) fn addresses_of(path: &Path, words: &[&str]) -> Vec<u64> {
    let wanted = functions(path, &[])
        .into_iter()
        .filter(|(name, _)| words.iter().any(|word| name.contains(word)));
    wanted.flat_map(|(_, addresses)| addresses).collect()
}

/// Every address of the functions in `ledger.c` and `audit.c`.
pub(crate) fn ledger_addresses(path: &Path) -> Vec<u64> {
    addresses_of(path, &["exported", "internal", "main", "audit"])
}

/// What `llvm-symbolizer` finds at each address.
pub(crate) fn symbolize(path: &Path, addresses: &[u64]) -> Vec<Vec<Line>> {
    let mut command = Command::new("llvm-symbolizer-19");
    command
        .args(["--output-style=JSON", "--obj"])
        .arg(path)
        .args(addresses.iter().map(|at| format!("{at:#x}")));
    let answers: Vec<Value> = serde_json::from_str(&output(&mut command)).unwrap();
    let mut all = Vec::new();
    for answer in &answers {
        let symbols = answer["Symbol"].as_array().unwrap();
        all.push(symbols.iter().map(parse_line).collect());
    }
    all
}

/// LLVM gives an empty file and line 0 for what it does not know.
fn parse_line(symbol: &Value) -> Line {
    let file = symbol["FileName"].as_str().filter(|file| !file.is_empty());
    let line = symbol["Line"].as_u64().filter(|&line| line != 0);
    Line {
        function: symbol["FunctionName"].as_str().unwrap().to_owned(),
        file: file.map(str::to_owned),
        line: line.map(|line| line as u32),
    }
}

/// Compares each frame, to show the first that differs and not all.
#[track_caller]
pub(crate) fn assert_same<T: PartialEq + std::fmt::Debug>(ours: &[T], theirs: &[T], case: &str) {
    assert_eq!(ours.len(), theirs.len(), "{case}");
    for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        assert_eq!(ours, theirs, "frame {index} of {case}");
    }
}
