//! Finds out what this machine allows us, by trying it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use nix::sys::signal::SigSet;

use crate::events::setup::refusal;
use crate::{Launch, Options, Target};
use unspool_linux::bpf::{self, Purpose};
use unspool_linux::cpus;
use unspool_linux::perf::{self, EventKind, Events, Ring, Scope};
use unspool_linux::privilege::remedy;
use unspool_linux::procfs;

const CAP_DAC_READ_SEARCH: u32 = 2;
const CAP_SYS_PTRACE: u32 = 19;

/// One thing that a recording may need.
pub struct Finding {
    /// What was tried.
    pub subject: &'static str,
    /// Any detail of the success, or the cause of the failure and its remedy.
    pub outcome: Result<String, String>,
}

/// Tries each thing in turn. No clock is started, so nothing is sampled.
pub fn examine_machine() -> Vec<Finding> {
    crate::events::setup::raise_limits();
    let own = clock(&Scope::Threads(vec![std::process::id()]));
    let sees_kernel = own.as_ref().is_ok_and(Events::sees_kernel);
    let highest_rate =
        perf::sysctl("perf_event_max_sample_rate").map(|rate| format!("up to {rate} Hz"));
    let findings = [
        (
            "sample your own processes",
            own.map(|_| highest_rate.unwrap_or_default())
                .map_err(|error| refusal(error, &Target::Machine, 2)),
        ),
        (
            "sample time in the kernel",
            sees_kernel.then(String::new).ok_or(remedy(1)),
        ),
        (
            "sample a cgroup or the whole machine",
            clock(&Scope::Machine)
                .map(|_| String::new())
                .map_err(|error| refusal(error, &Target::Machine, 0)),
        ),
        ("give a command a cgroup", command_cgroup()),
        ("walk stacks in the kernel", kernel_walker()),
        ("read other users' processes", other_users()),
        ("open deleted executables", mapped_files()),
    ];
    findings
        .map(|(subject, outcome)| Finding { subject, outcome })
        .into()
}

fn clock(scope: &Scope) -> io::Result<Events> {
    let rings = Ring::open_all(
        &cpus::online().map_err(io::Error::other)?,
        Ring::MIN_BYTES,
        false,
    )?;
    Events::sampler(
        scope,
        &rings,
        EventKind::Clock,
        Options::default().period(),
        None,
    )
}

fn command_cgroup() -> Result<String, String> {
    let attempt = || {
        let launch = Launch::prepare(&["true".into()], SigSet::empty(), None)?;
        clock(&Scope::Cgroup(launch.confine()?)).map(|_| String::new())
    };
    attempt().map_err(|error| {
        let remedy = match error.raw_os_error() {
            Some(libc::ENOENT) => "write +pids to the cgroup tree's cgroup.subtree_control",
            _ => "run with sudo and a writable cgroup tree",
        };
        format!("{error}; only the user walker needs that, to see short tasks; {remedy}")
    })
}

fn kernel_walker() -> Result<String, String> {
    let purpose = Purpose {
        samples_per_second: Options::default().frequency.into(),
        only_targets: true,
        ..Purpose::default()
    };
    let (program, ..) = bpf::load(&purpose).map_err(|error| error.0)?;
    let count = program
        .verified_instructions
        .map(|count| format!("the verifier took {count} instructions"));
    Ok(count
        .into_iter()
        .chain(program.note)
        .collect::<Vec<_>>()
        .join("; "))
}

fn other_users() -> Result<String, String> {
    let own = procfs::status(std::process::id(), "Uid");
    let is_foreign =
        |pid: &u32| procfs::status(*pid, "Uid") != own && procfs::status(*pid, "VmSize").is_some();
    let is_readable = |pid| {
        File::open(procfs::folder(pid).join("maps"))
            .and(fs::read_dir(procfs::folder(pid).join("fd")))
    };
    let allowed = match procfs::pids().into_iter().find(is_foreign) {
        Some(pid) => is_readable(pid).ok().map(|_| String::new()),
        None => (procfs::has_capability(CAP_SYS_PTRACE)
            && procfs::has_capability(CAP_DAC_READ_SEARCH))
        .then(|| "going by capabilities, since none is running".into()),
    };
    allowed.ok_or("run with sudo, or CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH".into())
}

fn mapped_files() -> Result<String, String> {
    let attempt = || {
        File::open(
            fs::read_dir(Path::new("/proc/self/map_files"))
                .ok()?
                .next()?
                .ok()?
                .path(),
        )
        .ok()
    };
    let remedy = "only while their process has them open; run with sudo, or CAP_CHECKPOINT_RESTORE";
    attempt().map(|_| String::new()).ok_or(remedy.into())
}
