//! Keeps `CAP_SYS_ADMIN` to the one system call that needs it.
//!
//! Debian and Ubuntu patch `perf_event_open` to refuse everyone without that capability,
//! `CAP_PERFMON` or not, at their default `kernel.perf_event_paranoid` of 3 or 4. So the unit, the
//! DaemonSet and `setcap` must grant it, though it allows nearly everything. We cannot just drop it
//! after starting, because a CPU that comes online needs new events.
//!
//! Capabilities and seccomp filters belong to threads. One thread keeps the capability, under a
//! filter that lets it do little but open events for the others, and they give it up for good.
#![allow(unsafe_code)]

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};

use nix::sys::signal::{SigSet, SigmaskHow};
use perf_event_open_sys::bindings as sys;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::error::{Context, Result};

/// Besides opening events, the privileged thread waits on a channel, allocates memory, and may have
/// to end.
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

/// The way to the privileged thread, if there is one.
static OPENER: OnceLock<Sender<Request>> = OnceLock::new();

/// A call for the privileged thread to make, and where its result goes.
type Request = (PerfEventOpen, Sender<io::Result<File>>);

/// The arguments of `perf_event_open(2)`, for an event in no group.
#[derive(Clone, Copy)]
pub struct PerfEventOpen {
    pub attributes: sys::perf_event_attr,
    pub pid: i32,
    pub cpu: i32,
    pub flags: u32,
}

impl PerfEventOpen {
    /// Makes the call, in the privileged thread if there is one.
    pub fn call(self) -> io::Result<File> {
        // Probes have types past the fixed ones. A probe in the middle of an instruction changes
        // what any user's program does, so running a file with capabilities must not be a way to
        // place one.
        let is_probe = self.attributes.type_ >= sys::PERF_TYPE_MAX;
        let Some(opener) = OPENER.get().filter(|_| !is_probe) else {
            return self.call_here();
        };
        let has_ended = || io::Error::other("the thread that opens events has ended");
        let (reply, result) = channel();
        opener.send((self, reply)).map_err(|_| has_ended())?;
        result.recv().map_err(|_| has_ended())?
    }

    fn call_here(mut self) -> io::Result<File> {
        let flags = self.flags | sys::PERF_FLAG_FD_CLOEXEC;
        self.attributes.size = size_of::<sys::perf_event_attr>() as u32;
        // SAFETY: `attributes` is a whole structure that states its own size. The kernel checks any
        // address in it, and only reads from there.
        let fd = unsafe {
            perf_event_open_sys::perf_event_open(
                &mut self.attributes,
                self.pid,
                self.cpu,
                -1,
                flags.into(),
            )
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: a descriptor that the call has just returned has no other owner.
        Ok(unsafe { File::from_raw_fd(fd) })
    }
}

/// Gives up `CAP_SYS_ADMIN` where it was granted for the sake of `perf_event_open` alone. If the
/// kernel does want it for that, one new thread keeps it. This must come before any other thread
/// starts.
pub fn confine_cap_sys_admin() -> Result<()> {
    let mut sets = capabilities(None).cannot("read our capabilities")?;
    // Without the other two, it stands in for them. And whoever may write any file is root in full,
    // and could regain it.
    let granted = CapabilitySet::SYS_ADMIN | CapabilitySet::BPF | CapabilitySet::PERFMON;
    if !sets.effective.contains(granted) || sets.permitted.contains(CapabilitySet::DAC_OVERRIDE) {
        return Ok(());
    }
    sets.effective.remove(CapabilitySet::SYS_ADMIN);
    set_capabilities(None, sets).cannot("give up CAP_SYS_ADMIN")?;
    if are_events_refused() {
        start_opener().cannot("confine CAP_SYS_ADMIN to one thread")?;
    }
    // The kernel takes it out of the ambient set too, so a command that we start does not get it.
    sets.permitted.remove(CapabilitySet::SYS_ADMIN);
    sets.inheritable.remove(CapabilitySet::SYS_ADMIN);
    set_capabilities(None, sets).cannot("give up CAP_SYS_ADMIN")
}

/// The sysctl does not tell: the same value means something else to Linux itself, and to Ubuntu's
/// later kernels.
fn are_events_refused() -> bool {
    let attributes = sys::perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        ..Default::default()
    };
    let trial = PerfEventOpen {
        attributes,
        pid: 0,
        cpu: -1,
        flags: 0,
    }
    .call_here();
    trial.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

fn start_opener() -> std::result::Result<(), Box<dyn Error>> {
    let rules = ALLOWED_CALLS
        .iter()
        .map(|&number| (number, Vec::new()))
        .collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        rules,
        refusal,
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    let filter = BpfProgram::try_from(filter)?;

    let (requests, inbox) = channel();
    let (report, outcome) = channel();
    let work = move || {
        let restricted = restrict_this_thread(&filter);
        let is_restricted = restricted.is_ok();
        let _ = report.send(restricted);
        if is_restricted {
            open_events(&inbox);
        }
    };
    // A thread starts with its creator's mask. This one must take none of the signals that are
    // meant for the process.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = std::thread::Builder::new()
        .name("unspool-open".into())
        .spawn(work);
    mask.thread_set_mask()?;
    started?;
    outcome.recv()??;
    OPENER.get_or_init(|| requests);
    Ok(())
}

fn restrict_this_thread(filter: &BpfProgram) -> io::Result<()> {
    let admin = CapabilitySet::SYS_ADMIN;
    set_capabilities(
        None,
        CapabilitySets {
            effective: admin,
            permitted: admin,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    seccompiler::apply_filter(filter).map_err(io::Error::other)
}

fn open_events(inbox: &Receiver<Request>) {
    for (call, reply) in inbox {
        let _ = reply.send(call.call_here());
    }
}

/// The capabilities that let a process sample everything on this machine, in the words of a remedy.
pub fn sampling_capabilities() -> &'static str {
    if may_need_cap_sys_admin() {
        "CAP_PERFMON and CAP_SYS_ADMIN"
    } else {
        "CAP_PERFMON"
    }
}

/// The command that lets anyone use the kernel walker by running this program.
pub fn setcap_command() -> String {
    let admin = if may_need_cap_sys_admin() {
        ",cap_sys_admin"
    } else {
        ""
    };
    let program = std::env::current_exe().unwrap_or_else(|_| "unspool".into());
    format!(
        "sudo setcap cap_bpf,cap_perfmon{admin}=ep {}",
        program.display()
    )
}

/// Linux's own levels end at 2.
fn may_need_cap_sys_admin() -> bool {
    crate::perf::sysctl("perf_event_paranoid").is_some_and(|level| level > 2)
}

/// The ways to be allowed what a `perf_event_paranoid` of `level` allows everyone.
pub fn remedy(level: i64) -> String {
    let needed = sampling_capabilities();
    format!("run with sudo or with {needed}, or `sudo sysctl kernel.perf_event_paranoid={level}`")
}
