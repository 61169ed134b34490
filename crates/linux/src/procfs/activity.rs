//! What a thread is doing.

use std::fs::File;
use std::io::{self, Read};

use nix::libc;

use super::tasks::folder;

/// Two that are equal, and are not running, show that the thread has not run in between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    /// The letter that `ps` shows.
    pub state: char,
    /// How often it has left a CPU.
    switches: u64,
}

impl Activity {
    /// Whether a debugger's request takes effect soon. It does not in an uninterruptible sleep.
    pub fn can_be_stopped(self) -> bool {
        matches!(self.state, 'R' | 'S' | 'T' | 't')
    }
}

/// A dump reads thousands of these files. `fs::read` would ask for the size of each, and start small.
fn read_at_once(tid: u32, name: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(folder(tid).join(name))?
        .take(u64::MAX)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// That of a thread, unless it is gone.
pub fn activity(tid: u32) -> Option<Activity> {
    let text = read_at_once(tid, "status").ok()?;
    let mut activity = Activity {
        state: '?',
        switches: 0,
    };
    for line in text.lines() {
        match line.split_once(":\t") {
            Some(("State", state)) => activity.state = state.chars().next()?,
            Some(("voluntary_ctxt_switches" | "nonvoluntary_ctxt_switches", count)) => {
                activity.switches += count.parse::<u64>().ok()?;
            }
            _ => {}
        }
    }
    Some(activity)
}

/// Where a thread that is off the CPU has entered the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KernelEntry {
    /// The number of its system call, if it is in one.
    pub system_call: Option<usize>,
    /// The arguments of that.
    arguments: [u64; 6],
    /// Its stack pointer, which is 0 if it has no user stack.
    pub sp: u64,
    /// Its next instruction, likewise.
    pub pc: u64,
}

impl KernelEntry {
    /// Whether its call goes on after a debugger's stop as if there had been none. A blocked `write`,
    /// for one, would return a part of its bytes.
    pub fn survives_stop(self) -> bool {
        let Some(number) = self.system_call else {
            return true;
        };
        let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match number as libc::c_long {
            libc::SYS_futex
            | libc::SYS_futex_waitv
            | libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_ppoll
            | libc::SYS_pselect6
            | libc::SYS_rt_sigsuspend
            | libc::SYS_wait4
            | libc::SYS_waitid
            | libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_flock
            | libc::SYS_fcntl
            | libc::SYS_openat
            | libc::SYS_restart_syscall => true,
            libc::SYS_recvfrom => !waits_for_all(self.arguments[3]),
            libc::SYS_recvmsg => !waits_for_all(self.arguments[2]),
            // arm64 lacks the first four, and there the others cannot be restarted.
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll
            | libc::SYS_select
            | libc::SYS_pause
            | libc::SYS_epoll_wait
            | libc::SYS_epoll_pwait
            | libc::SYS_epoll_pwait2
            | libc::SYS_rt_sigtimedwait => true,
            _ => false,
        }
    }
}

/// `None` if the thread is running or ready to. This takes the rights of a debugger.
pub fn kernel_entry(tid: u32) -> io::Result<Option<KernelEntry>> {
    // The line is a number, perhaps six arguments, and those two; or just "running".
    let line = read_at_once(tid, "syscall")?;
    let mut words = line.split_whitespace();
    let system_call = words.next().and_then(|word| word.parse().ok());
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let numbers: Vec<u64> = words.map_while(number).collect();
    let Some((arguments, &[sp, pc])) = numbers.split_last_chunk() else {
        return Ok(None);
    };
    Ok(Some(KernelEntry {
        system_call,
        arguments: arguments.try_into().unwrap_or_default(),
        sp,
        pc,
    }))
}
