//! Reads the kernel's own counters for a running profiler, whichever it is.

use std::collections::HashMap;
use std::fs;

/// `BPF_MAP_TYPE_RINGBUF`. Its reader has mapped it.
const RING: f64 = 27.0;

/// The counters of one process at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// Over its BPF programs.
    pub(crate) bpf_nanoseconds: f64,
    pub(crate) bpf_runs: f64,
    /// Over its living threads, in user space and in system calls.
    pub(crate) cpu_nanoseconds: f64,
    /// Resident memory, which includes every ring and map that it has mapped, plus the other maps
    /// that it holds open.
    pub(crate) mebibytes: f64,
    pub(crate) descriptors: f64,
}

impl Reading {
    pub(crate) fn of(pid: u32) -> Self {
        let files_in = |folder: &str, suffix: &'static str| {
            let entries = fs::read_dir(format!("/proc/{pid}/{folder}"))
                .into_iter()
                .flatten()
                .flatten();
            entries.filter_map(move |entry| {
                fs::read_to_string(format!("{}{suffix}", entry.path().display())).ok()
            })
        };
        let (mut programs, mut maps, mut descriptors) = (HashMap::new(), HashMap::new(), 0.0);
        for info in files_in("fdinfo", "") {
            descriptors += 1.0;
            if let (Some(id), Some(time), Some(runs)) = (
                field(&info, "prog_id"),
                field(&info, "run_time_ns"),
                field(&info, "run_cnt"),
            ) {
                programs.insert(id as u64, (time, runs));
            }
            let id = field(&info, "map_id").filter(|_| field(&info, "map_type") != Some(RING));
            maps.extend(id.map(|id| id as u64).zip(field(&info, "memlock")));
        }
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        Self {
            bpf_nanoseconds: programs.values().map(|program| program.0).sum(),
            bpf_runs: programs.values().map(|program| program.1).sum(),
            cpu_nanoseconds: files_in("task", "/schedstat")
                .filter_map(|line| line.split(' ').next()?.parse::<f64>().ok())
                .sum(),
            mebibytes: (field(&status, "VmRSS").unwrap_or(0.0) * 1024.0
                + maps.values().sum::<f64>())
                / f64::from(1 << 20),
            descriptors,
        }
    }
}

fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

/// Over all the threads that a process has had.
pub(crate) fn cpu_seconds(pid: u32) -> Option<f64> {
    let time = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32))
        .ok()?
        .now()
        .ok()?;
    Some(std::time::Duration::from(time).as_secs_f64())
}

/// The CPU seconds of a process that has exited and not been reaped: its own, and those of the
/// children it waited for.
pub(crate) fn final_seconds(pid: u32) -> Option<(f64, f64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let children = stat
        .rsplit(") ")
        .next()?
        .split(' ')
        .skip(13)
        .take(2)
        .filter_map(|ticks| ticks.parse::<f64>().ok());
    Some((cpu_seconds(pid)?, children.sum::<f64>() / 100.0))
}
