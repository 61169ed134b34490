//! Finds out what this machine allows us, by trying it. `unspool doctor` prints the result.

use std::fs::{self, File};
use std::io;

use nix::libc;
use nix::sys::signal::SigSet;
use unspool_linux::bpf::{self, Purpose};
use unspool_linux::perf::{EventKind, Events, Ring, Sampling, Scope, Wake};
use unspool_linux::privilege::remedy;
use unspool_linux::target::{Launch, Target, explain_refusal, explain_refusal_for_ourselves};
use unspool_linux::this_process::raise_limits;
use unspool_linux::{cpus, procfs};

use crate::options::Options;

const CAP_DAC_READ_SEARCH: u32 = 2;
const CAP_SYS_PTRACE: u32 = 19;

/// One thing that a recording may need.
pub struct Finding {
    /// What was tried.
    pub subject: &'static str,
    /// Any detail of the success, or the cause of the failure and its remedy.
    pub outcome: Result<String, String>,
}

type Outcome = Result<String, String>;

/// Tries each thing in turn. No clock is started, so nothing is sampled.
pub fn examine_machine() -> Vec<Finding> {
    raise_limits();
    let own_clock = open_clock(&Scope::Threads(vec![std::process::id()]));
    let kernel_time = kernel_time(&own_clock);
    let finding = |subject, outcome| Finding { subject, outcome };
    vec![
        finding("sample your own processes", own_processes(own_clock)),
        finding("sample time in the kernel", kernel_time),
        finding("sample a cgroup or the whole machine", whole_machine()),
        finding("give a command a cgroup", command_cgroup()),
        finding("walk stacks in the kernel", kernel_walker()),
        finding("read other users' processes", other_users()),
        finding("open deleted executables", deleted_executables()),
    ]
}

fn open_clock(scope: &Scope) -> io::Result<Events> {
    let cpus = cpus::online().map_err(io::Error::other)?;
    let rings = Ring::open_each(&cpus, Ring::MIN_BYTES, Wake::QuarterFull)?;
    Events::sampler(scope, &rings, clock(), None)
}

fn clock() -> Sampling {
    Sampling::new(EventKind::Clock, Options::default().period())
}

fn own_processes(own_clock: io::Result<Events>) -> Outcome {
    own_clock.map_err(|error| explain_refusal_for_ourselves(&error))?;
    match procfs::sysctl("perf_event_max_sample_rate") {
        Some(rate) => Ok(format!("up to {rate} Hz")),
        None => Ok(String::new()),
    }
}

fn kernel_time(own_clock: &io::Result<Events>) -> Outcome {
    match own_clock {
        Ok(clock) if clock.sees_kernel() => Ok(String::new()),
        _ => Err(remedy(1)),
    }
}

fn whole_machine() -> Outcome {
    match open_clock(&Scope::Machine) {
        Ok(_) => Ok(String::new()),
        Err(error) => Err(explain_refusal(&error, &Target::Machine)),
    }
}

fn command_cgroup() -> Outcome {
    let Err(error) = open_clock_on_new_cgroup() else {
        return Ok(String::new());
    };
    let remedy = match error.raw_os_error() {
        Some(libc::ENOENT) => "write +pids to the cgroup tree's cgroup.subtree_control",
        _ => "run with sudo and a writable cgroup tree",
    };
    Err(format!(
        "{error}; only the user walker needs that, to see short tasks; {remedy}"
    ))
}

/// The command is never released, so it does not run.
fn open_clock_on_new_cgroup() -> io::Result<()> {
    let launch = Launch::prepare(&["true".into()], SigSet::empty(), None)?;
    open_clock(&Scope::Cgroup(launch.confine()?))?;
    Ok(())
}

fn kernel_walker() -> Outcome {
    let purpose = Purpose {
        samplings: vec![clock()],
        samples_per_second: Options::default().frequency.into(),
        only_targets: true,
        ..Purpose::default()
    };
    let walker = bpf::load(&purpose).map_err(|error| error.to_string())?;
    let mut details = Vec::new();
    if let Some(count) = walker.program.verified_instructions {
        details.push(format!("the verifier took {count} instructions"));
    }
    details.extend(walker.program.notes);
    Ok(details.join("; "))
}

fn other_users() -> Outcome {
    let has_capabilities =
        || procfs::has_capability(CAP_SYS_PTRACE) && procfs::has_capability(CAP_DAC_READ_SEARCH);
    match process_of_another_user() {
        Some(pid) if is_readable(pid) => Ok(String::new()),
        None if has_capabilities() => Ok("going by capabilities, since none is running".into()),
        _ => Err("run with sudo, or CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH".into()),
    }
}

fn process_of_another_user() -> Option<u32> {
    let own_user = procfs::status(std::process::id(), "Uid");
    // A kernel thread has no `VmSize`, and no mappings to keep from us.
    procfs::pids().into_iter().find(|&pid| {
        procfs::status(pid, "Uid") != own_user && procfs::status(pid, "VmSize").is_some()
    })
}

fn is_readable(pid: u32) -> bool {
    let folder = procfs::folder(pid);
    File::open(folder.join("maps")).is_ok() && fs::read_dir(folder.join("fd")).is_ok()
}

/// A file that has no name any more is opened through `/proc/PID/map_files`.
fn deleted_executables() -> Outcome {
    if let Ok(mut entries) = fs::read_dir("/proc/self/map_files")
        && let Some(Ok(first)) = entries.next()
        && File::open(first.path()).is_ok()
    {
        return Ok(String::new());
    }
    Err("only while their process has them open; run with sudo, or CAP_CHECKPOINT_RESTORE".into())
}
