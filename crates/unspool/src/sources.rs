//! The text of a profile's hot lines. The paths come from the profile, and we may be root, so none
//! is trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use unspool_elf::path_of;
use unspool_profile::{Hot, Profile};

use crate::invoker;

const OFF: &str = "UNSPOOL_NO_SOURCE";
const MOST_LINES: usize = 3000;
const LARGEST_FILE: u64 = 16 << 20;
const MOST_BYTES: u64 = 256 << 20;
const LONGEST_LINE: usize = 200;
const EXTENSIONS: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inl ipp tcc cu cuh m mm s asm rs go zig d nim swift \
    f f77 f90 f95 f03 f08 adb ads hs ml pas py pyx pxd js mjs cjs jsx ts mts tsx java kt scala clj groovy cs rb lua jl";

/// Adds the text of the lines that cost most, alone or with their callees.
pub(crate) fn fill_hottest(profile: &mut Profile) {
    let mut lines = profile.hottest_lines(usize::MAX);
    let by_self = lines.len().min(MOST_LINES / 2);
    lines[by_self..].sort_by_key(|hot| std::cmp::Reverse(hot.total_count));
    fill(profile, &lines);
}

/// Adds the text of these lines, where it can be had and is still what ran.
pub(crate) fn fill(profile: &mut Profile, lines: &[Hot]) {
    let is_off = std::env::var_os(OFF).is_some_and(|value| !value.is_empty());
    let Some(start) = profile.start.filter(|_| !is_off) else {
        return;
    };
    let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
    for (file, line) in lines
        .iter()
        .take(MOST_LINES)
        .filter_map(|hot| hot.line.as_ref())
    {
        wanted.entry(file).or_default().insert(*line);
    }
    invoker::with_their_rights(|| {
        let mut allowance = MOST_BYTES;
        for (file, numbers) in wanted {
            let Some(bytes) = read(Path::new(file), start, &mut allowance) else {
                continue;
            };
            for (number, line) in (1..)
                .zip(bytes.split(|&byte| byte == b'\n'))
                .filter(|(number, _)| numbers.contains(number))
            {
                let text = String::from_utf8_lossy(line)
                    .trim()
                    .replace('\t', " ")
                    .chars()
                    .take(LONGEST_LINE)
                    .collect();
                profile.sources.insert((file.into(), number), text);
            }
        }
    });
}

fn read(path: &Path, start: SystemTime, allowance: &mut u64) -> Option<Vec<u8>> {
    // A relative path is from wherever the program was built, and would find some other file here.
    if !path.is_absolute() || !is_source(path) {
        return None;
    }
    // Opening a pipe or a device could block or do something, and a link could lead to any kind of
    // file.
    let pinned = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
        .ok()?;
    let (found, target) = (
        pinned.metadata().ok()?,
        fs::read_link(path_of(&pinned)).ok()?,
    );
    if !found.is_file()
        || !is_source(&target)
        || found.len() > LARGEST_FILE
        || found.modified().ok()? > start
    {
        return None;
    }
    *allowance = allowance.checked_sub(found.len())?;
    let mut bytes = Vec::new();
    File::open(path_of(&pinned))
        .ok()?
        .take(found.len())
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
