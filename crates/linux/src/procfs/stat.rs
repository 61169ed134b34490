//! The fields of `/proc/PID/stat`.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;

use super::tasks::folder;

// The numbers that proc(5) gives the fields.
const STATE: usize = 3;
const PARENT: usize = 4;
const FLAGS: usize = 9;
const THREAD_COUNT: usize = 20;
const START_TIME: usize = 22;
const START_OF_STACK: usize = 28;

/// When a task started, in hundredths of a second since boot. That tells it from a later task with
/// its id. `None` once it has exited.
pub fn start_time(tid: u32) -> Option<u64> {
    stat_field(tid, START_TIME)
}

/// How long a task has lived.
pub fn age(tid: u32) -> Option<Duration> {
    let since_boot = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    since_boot.checked_sub(Duration::from_millis(10 * start_time(tid)?))
}

/// A process's parent. `None` once the process has exited, or if the parent is outside our pid
/// namespace.
pub fn parent(pid: u32) -> Option<u32> {
    match stat_field(pid, PARENT)? {
        0 => None,
        parent => Some(parent as u32),
    }
}

/// The kernel's `PF_*` flags of the calling thread.
pub fn own_flags() -> Option<u32> {
    stat_field(nix::unistd::gettid().as_raw() as u32, FLAGS).map(|flags| flags as u32)
}

/// A field of a task that has not exited.
fn stat_field(tid: u32, number: usize) -> Option<u64> {
    let stat = fs::read(folder(tid).join("stat")).ok()?;
    // The name, which ends at the last parenthesis, can hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let after_name = str::from_utf8(after_name).ok()?;
    let field = |number: usize| after_name.split_whitespace().nth(number - STATE);

    // A main thread that has exited before the others is a zombie too, but its process lives.
    let is_zombie = matches!(field(STATE)?, "Z" | "X");
    if is_zombie && field(THREAD_COUNT)?.parse::<u32>().ok()? <= 1 {
        return None;
    }
    field(number)?.parse().ok()
}

/// The stack pointer that a process's main thread began with.
pub fn start_of_stack(pid: u32) -> Option<u64> {
    stat_field(pid, START_OF_STACK)
}
