//! Finds processes by their names.

use std::fs;
use std::iter::successors;
use std::path::Path;

use super::family;
use crate::error::{Error, Result};
use crate::procfs;

/// The kernel keeps so many bytes of a process's name.
const LONGEST_NAME: usize = 15;
const MOST_SUGGESTED: usize = 5;

/// The processes, other than our own, that `ps` shows under `name` or whose executable has that name or
/// path.
pub fn pids_named(name: &str) -> Result<Vec<u32>> {
    let ours = family::profiler();
    let mut others = procfs::pids();
    others.retain(|&pid| !ours.contains(&pid) && procfs::start_time(pid).is_some());
    // `/proc` gives an executable's path with no links in it.
    let path = fs::canonicalize(name).ok().filter(|_| name.contains('/'));
    let mut pids = others.clone();
    pids.retain(|&pid| has_name(pid, name) || runs(pid, name, path.as_deref()));
    if pids.is_empty() {
        let advice = advice(name, &others);
        return Err(Error(format!("no process is called '{name}'; {advice}")));
    }
    Ok(pids)
}

fn has_name(pid: u32, name: &str) -> bool {
    let Some(own) = procfs::thread_name(pid) else {
        return false;
    };
    // Longer names may share their start, so the command line must have the whole. A script's has it
    // after that of its interpreter.
    let may_be_cut = own.len() == LONGEST_NAME && name.starts_with(&own);
    own == name || (may_be_cut && has_argument(pid, name))
}

fn runs(pid: u32, name: &str, path: Option<&Path>) -> bool {
    let Ok(link) = fs::read_link(procfs::folder(pid).join("exe")) else {
        return false;
    };
    let link = link.to_string_lossy();
    let executable = Path::new(link.trim_end_matches(" (deleted)"));
    path == Some(executable) || executable.file_name().is_some_and(|file| file == name)
}

/// Whether a word of its command line is `name`, or a path that ends so.
fn has_argument(pid: u32, name: &str) -> bool {
    let line = fs::read(procfs::folder(pid).join("cmdline")).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    line.split('\0').any(|word| Path::new(word).ends_with(name))
}

fn advice(name: &str, pids: &[u32]) -> String {
    // `python3 app.py` is called python3. Such a process is only pointed out, since `vi app.py` fits too.
    let mut with_argument = Vec::new();
    // Whatever has started us, such as `sudo`, has the name among its arguments too.
    let ancestors = Vec::from_iter(successors(Some(std::process::id()), |&pid| {
        procfs::parent(pid)
    }));
    for &pid in pids {
        if with_argument.len() < MOST_SUGGESTED
            && !ancestors.contains(&pid)
            && has_argument(pid, name)
        {
            let own = procfs::thread_name(pid).unwrap_or_default();
            with_argument.push(format!("{pid} ({own})"));
        }
    }
    if !with_argument.is_empty() {
        return format!("it is an argument of pid {}", with_argument.join(", "));
    }
    let names = Vec::from_iter(pids.iter().filter_map(|&pid| procfs::thread_name(pid)));
    suggest(name, names.iter().map(String::as_str)).unwrap_or("see `ps -e`".into())
}

/// `did you mean nginx?`, if some of `names` are near the one that was `typed`.
pub fn suggest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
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
    let near = Vec::from_iter(near.into_iter().take(MOST_SUGGESTED).map(|(_, name)| name));
    (!near.is_empty()).then(|| format!("did you mean {}?", near.join(" or ")))
}
