//! The text of a profile's hot lines. The paths come from the profile, and we may be root, so none
//! is trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use nix::libc;
use unspool_elf::path_of;
use unspool_profile::{Hot, Profile};

use crate::launch::invoker;

/// With this variable set, no source is read.
const NO_SOURCE: &str = "UNSPOOL_NO_SOURCE";
const MOST_LINES: usize = 3000;
const LARGEST_FILE: u64 = 16 << 20;
const MOST_BYTES: u64 = 256 << 20;
const LONGEST_LINE: usize = 200;
/// Only files with these extensions are read.
const EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inl ipp tcc cu cuh m mm s asm rs go \
    zig d nim swift f f77 f90 f95 f03 f08 adb ads hs ml pas py pyx pxd js mjs cjs jsx ts mts tsx \
    java kt scala clj groovy cs rb lua jl php pl pm erl";

/// Adds the text of the lines that cost most, alone or with their callees.
pub(crate) fn fill_hottest(profile: &mut Profile) {
    let mut lines = profile.hottest_lines(usize::MAX);
    // Half of the lines are chosen by their own cost, and the rest by their total.
    let by_self = lines.len().min(MOST_LINES / 2);
    lines[by_self..].sort_by_key(|hot| std::cmp::Reverse(hot.total_count));
    fill(profile, &lines);
}

/// Adds the text of these lines, where it can be had and is still what ran.
pub(crate) fn fill(profile: &mut Profile, lines: &[Hot]) {
    let Some(start) = unchanged_since(profile) else {
        return;
    };
    let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
    for hot in lines.iter().take(MOST_LINES) {
        if let Some((file, line)) = &hot.line {
            wanted.entry(file).or_default().insert(*line);
        }
    }
    invoker::with_their_rights(|| {
        let mut allowance = MOST_BYTES;
        for (file, numbers) in wanted {
            let Some(bytes) = read(Path::new(file), start, &mut allowance) else {
                continue;
            };
            for (number, line) in (1..).zip(bytes.split(|&byte| byte == b'\n')) {
                if numbers.contains(&number) {
                    profile.sources.insert((file.into(), number), tidy(line));
                }
            }
        }
    });
}

/// Every line of `file`, with its indentation, on the same conditions. Otherwise there are none.
pub(crate) fn whole_file(profile: &Profile, file: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    if let Some(start) = unchanged_since(profile) {
        let mut allowance = MOST_BYTES;
        invoker::with_their_rights(|| {
            bytes = read(Path::new(file), start, &mut allowance).unwrap_or_default();
        });
    }
    let text = String::from_utf8_lossy(&bytes).replace('\t', "    ");
    text.lines()
        .map(|line| line.chars().take(LONGEST_LINE).collect())
        .collect()
}

/// Since when a file must be unchanged for its text to be shown. Without the time of the recording,
/// we cannot tell whether it has been edited since.
fn unchanged_since(profile: &Profile) -> Option<SystemTime> {
    let is_forbidden = std::env::var_os(NO_SOURCE).is_some_and(|value| !value.is_empty());
    profile.start.filter(|_| !is_forbidden)
}

fn tidy(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line).trim().replace('\t', " ");
    text.chars().take(LONGEST_LINE).collect()
}

/// A source file that has not changed since `start`. Its size is taken from `allowance`.
fn read(path: &Path, start: SystemTime, allowance: &mut u64) -> Option<Vec<u8>> {
    // A relative path is from wherever the program was built, and would find some other file here.
    if !path.is_absolute() || !is_source(path) {
        return None;
    }
    // Opening a pipe or a device could block or do something, and a link could lead to any kind of
    // file. So it is first only referred to, with `O_PATH`, and what it turns out to be is checked.
    let pinned = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
        .ok()?;
    let metadata = pinned.metadata().ok()?;
    let target = fs::read_link(path_of(&pinned)).ok()?;
    let is_unchanged = metadata.modified().ok()? <= start;
    if !metadata.is_file() || !is_source(&target) || metadata.len() > LARGEST_FILE || !is_unchanged
    {
        return None;
    }
    *allowance = allowance.checked_sub(metadata.len())?;
    let mut bytes = Vec::new();
    File::open(path_of(&pinned))
        .ok()?
        .take(metadata.len())
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        EXTENSIONS
            .split(' ')
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}
