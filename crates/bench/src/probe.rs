//! Reads the kernel's own counters for a running profiler, whichever it is.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::figures::MISSING;

/// `BPF_MAP_TYPE_RINGBUF`
const RING_BUFFER: f64 = 27.0;
/// `BPF_PROG_TYPE_PERF_EVENT`
const SAMPLING_PROGRAM: f64 = 7.0;
/// The unit of the times in `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The counters of one process at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// The time that all its BPF programs have run for.
    pub(crate) bpf_nanoseconds: f64,
    /// How often those that take samples have run.
    pub(crate) samples: f64,
    /// The CPU time of all the threads that it has had, in user space and in system calls.
    pub(crate) cpu_seconds: f64,
    /// Resident memory, which includes every ring and map that it has mapped, plus the other maps
    /// that it holds open.
    pub(crate) mebibytes: f64,
    pub(crate) descriptors: f64,
}

impl Reading {
    pub(crate) fn of(pid: u32) -> Self {
        let mut reading = Self::default();
        // Several descriptors may lead to one program or map, so these are kept by id.
        let mut program_times = HashMap::new();
        let mut program_runs = HashMap::new();
        let mut map_bytes = HashMap::new();
        for path in descriptors(pid) {
            let Ok(info) = fs::read_to_string(path) else {
                continue;
            };
            reading.descriptors += 1.0;
            if let Some(id) = field(&info, "prog_id")
                && let Some(time) = field(&info, "run_time_ns")
                && let Some(runs) = field(&info, "run_cnt")
            {
                program_times.insert(id as u64, time);
                if field(&info, "prog_type") == Some(SAMPLING_PROGRAM) {
                    program_runs.insert(id as u64, runs);
                }
            }
            // A ring buffer is mapped by its reader, so resident memory has it already.
            if let Some(id) = field(&info, "map_id")
                && let Some(bytes) = field(&info, "memlock")
                && field(&info, "map_type") != Some(RING_BUFFER)
            {
                map_bytes.insert(id as u64, bytes);
            }
        }
        reading.bpf_nanoseconds = program_times.values().sum();
        reading.samples = program_runs.values().sum();
        reading.cpu_seconds = cpu_seconds(pid).unwrap_or(MISSING);

        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let resident_bytes = field(&status, "VmRSS").unwrap_or(0.0) * 1024.0;
        reading.mebibytes = (resident_bytes + map_bytes.values().sum::<f64>()) / f64::from(1 << 20);
        reading
    }
}

/// The files that describe a process's descriptors, or none if it has gone.
fn descriptors(pid: u32) -> Vec<PathBuf> {
    match fs::read_dir(format!("/proc/{pid}/fdinfo")) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

/// The number in a line `NAME: NUMBER`.
fn field(text: &str, name: &str) -> Option<f64> {
    text.lines()
        .find_map(|line| first_number(line.strip_prefix(name)?.strip_prefix(':')?))
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}

/// The CPU time of all the threads that a process has had.
pub(crate) fn cpu_seconds(pid: u32) -> Option<f64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_secs_f64())
}

/// The CPU time of the children that a process has waited for.
pub(crate) fn children_seconds(pid: u32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    // proc_pid_stat(5) has `cutime` and `cstime` as fields 16 and 17, and the name as field 2.
    let mut fields = after_name.split(' ').skip(13);
    let user: f64 = fields.next()?.parse().ok()?;
    let system: f64 = fields.next()?.parse().ok()?;
    Some((user + system) / TICKS_PER_SECOND)
}
