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
        return Err(Error(format!("no process is called '{name}'; see `ps -e`")));
    }
    Ok(pids)
}
