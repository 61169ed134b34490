//! The thread that keeps `CAP_SYS_ADMIN`, and opens events for the others.

use std::error::Error;
use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use perf_event_open_sys::bindings as sys;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::syscall::{Capabilities, PerfEventOpen};
use crate::error::{Context, Result};

// The bits of these capabilities, by their numbers in `linux/capability.h`.
const DAC_OVERRIDE: u64 = 1 << 1;
const SYS_ADMIN: u64 = 1 << 21;
const PERFMON: u64 = 1 << 38;
const BPF: u64 = 1 << 39;

/// Besides opening events, the opener waits on a channel, allocates memory, and may have to end.
const ALLOWED_CALLS: [libc::c_long; 13] = [
    libc::SYS_perf_event_open,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_munmap,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// The way to the opener, if there is one.
static OPENER: OnceLock<Sender<Request>> = OnceLock::new();

struct Request {
    arguments: PerfEventOpen,
    reply: Sender<io::Result<File>>,
}

/// Calls `perf_event_open`, on the opener's thread if there is one.
pub(crate) fn open_event(arguments: PerfEventOpen) -> io::Result<File> {
    // A probe in the middle of an instruction changes what any user's program does, so running a
    // file with capabilities must not be a way to place one. Probes have types past the fixed ones.
    let is_probe = arguments.attributes.type_ >= sys::PERF_TYPE_MAX;
    let opener = match OPENER.get() {
        Some(opener) if !is_probe => opener,
        _ => return arguments.call(),
    };
    let has_ended = || io::Error::other("the thread that opens events has ended");
    let (reply, result) = channel();
    opener
        .send(Request { arguments, reply })
        .map_err(|_| has_ended())?;
    result.recv().map_err(|_| has_ended())?
}

/// Gives up `CAP_SYS_ADMIN` where it was granted for the sake of `perf_event_open` alone. If the
/// kernel does want it for that, one new thread keeps it. Call this before any other thread starts,
/// since a thread that exists keeps its capabilities.
pub fn confine_cap_sys_admin() -> Result<()> {
    let mut ours = Capabilities::of_this_thread().cannot("read our capabilities")?;
    // Without CAP_BPF and CAP_PERFMON, we need CAP_SYS_ADMIN in their stead.
    let granted = SYS_ADMIN | BPF | PERFMON;
    let can_do_without = ours.effective & granted == granted;
    // Whoever may write any file is root in full, and could regain it.
    let is_root = ours.permitted & DAC_OVERRIDE != 0;
    if is_root || !can_do_without {
        return Ok(());
    }

    ours.effective &= !SYS_ADMIN;
    ours.give_to_this_thread().cannot("give up CAP_SYS_ADMIN")?;
    if are_events_refused() {
        start_opener().cannot("confine CAP_SYS_ADMIN to one thread")?;
    }
    // The kernel takes it out of the ambient set too, so a command that we start does not get it.
    ours.permitted &= !SYS_ADMIN;
    ours.inheritable &= !SYS_ADMIN;
    ours.give_to_this_thread().cannot("give up CAP_SYS_ADMIN")
}

/// Tries to open an event. The value of `perf_event_paranoid` would not tell, since the same value
/// means something else to Linux itself, and to Ubuntu's later kernels.
fn are_events_refused() -> bool {
    let trial = PerfEventOpen {
        attributes: sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            ..Default::default()
        },
        pid: 0,
        cpu: -1,
        flags: 0,
    };
    matches!(trial.call(), Err(error) if error.raw_os_error() == Some(libc::EACCES))
}

/// Returns once the opener has restricted itself.
fn start_opener() -> Result<(), Box<dyn Error>> {
    let filter = seccomp_filter()?;
    let (requests, inbox) = channel();
    let (report, outcome) = channel();
    // A thread starts with its creator's mask. This one must take none of the signals that are
    // meant for the process.
    let our_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = std::thread::Builder::new()
        .name("unspool-open".into())
        .spawn(move || run_opener(&filter, &report, &inbox));
    our_mask.thread_set_mask()?;
    started?;
    outcome.recv()??;
    OPENER.get_or_init(|| requests);
    Ok(())
}

fn seccomp_filter() -> Result<BpfProgram, Box<dyn Error>> {
    let with_any_arguments = ALLOWED_CALLS.map(|number| (number, Vec::new()));
    let filter = SeccompFilter::new(
        with_any_arguments.into(),
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(filter.try_into()?)
}

fn run_opener(filter: &BpfProgram, report: &Sender<io::Result<()>>, inbox: &Receiver<Request>) {
    if let Err(error) = restrict_this_thread(filter) {
        let _ = report.send(Err(error));
        return;
    }
    let _ = report.send(Ok(()));
    for request in inbox {
        let _ = request.reply.send(request.arguments.call());
    }
}

fn restrict_this_thread(filter: &BpfProgram) -> io::Result<()> {
    let only_admin = Capabilities {
        effective: SYS_ADMIN,
        permitted: SYS_ADMIN,
        inheritable: 0,
    };
    only_admin.give_to_this_thread()?;
    seccompiler::apply_filter(filter).map_err(io::Error::other)
}
