//! What a thread is doing.

use std::fs;
use std::io;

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

/// That of a thread, unless it is gone.
pub fn activity(tid: u32) -> Option<Activity> {
    let bytes = fs::read(folder(tid).join("status")).ok()?;
    let mut activity = Activity {
        state: '?',
        switches: 0,
    };
    for line in String::from_utf8_lossy(&bytes).lines() {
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
    /// Its stack pointer, which is 0 if it has no user stack.
    pub sp: u64,
    /// Its next instruction, likewise.
    pub pc: u64,
}

/// `None` if the thread is running or ready to. This takes the rights of a debugger.
pub fn kernel_entry(tid: u32) -> io::Result<Option<KernelEntry>> {
    // The line is a number, perhaps six arguments, and those two; or just "running".
    let line = fs::read_to_string(folder(tid).join("syscall"))?;
    let mut words = line.split_whitespace();
    let system_call = words.next().and_then(|word| word.parse().ok());
    let mut from_end = words
        .rev()
        .map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let both = from_end.next().zip(from_end.next());
    Ok(both.map(|(pc, sp)| KernelEntry {
        system_call,
        sp,
        pc,
    }))
}
