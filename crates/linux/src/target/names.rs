//! Finds processes by their names.

use std::fs;

use super::family;
use crate::error::{Error, Result};
use crate::procfs;

/// The processes, other than our own, that `ps` shows under `name` or whose executable has it.
pub fn pids_named(name: &str) -> Result<Vec<u32>> {
    let has_name = |pid: u32| {
        // The kernel keeps only 15 bytes of a name, which longer ones may share.
        let executable = fs::read_link(procfs::folder(pid).join("exe")).unwrap_or_default();
        let file = executable.file_name().unwrap_or_default().to_string_lossy();
        procfs::thread_name(pid).is_some_and(|own| own == name)
            || file.trim_end_matches(" (deleted)") == name
    };
    let ours = family::profiler();
    let mut pids = procfs::pids();
    pids.retain(|&pid| {
        !name.is_empty()
            && !ours.contains(&pid)
            && has_name(pid)
            && procfs::start_time(pid).is_some()
    });
    if pids.is_empty() {
        let others = procfs::pids().into_iter().filter(|pid| !ours.contains(pid));
        let names = Vec::from_iter(others.filter_map(procfs::thread_name));
        let advice =
            suggest(name, names.iter().map(String::as_str)).unwrap_or("see `ps -e`".into());
        return Err(Error(format!("no process is called '{name}'; {advice}")));
    }
    Ok(pids)
}

/// `did you mean nginx?`, if some of `names` are near the one that was `typed`.
pub fn suggest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    const MOST: usize = 5;
    let typed = typed.to_lowercase();
    let mut near = Vec::new();
    for name in names {
        let plain = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&typed, &plain);
        if distance <= typed.len().div_ceil(4) || typed.len() > 2 && plain.contains(&typed) {
            near.push((distance, name));
        }
    }
    near.sort_unstable();
    near.dedup();
    let near = Vec::from_iter(near.into_iter().take(MOST).map(|(_, name)| name));
    (!near.is_empty()).then(|| format!("did you mean {}?", near.join(" or ")))
}
