//! Raises or lowers the scheduling priority of one thread. This module has `unsafe` code, since
//! `nix` lacks these calls.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use nix::errno::Errno;
use nix::libc;

/// How far [`Urgency`] lowers the nice value.
const NICE_STEPS: i32 = 10;

/// Lets the calling thread run ahead of a busy machine's work, if that is allowed, until this is
/// dropped. The thread that drains the rings needs little time, but needs it at once: a ring holds
/// only a few milliseconds of hand-offs from deep stacks.
pub struct Urgency {
    /// The nice value to go back to, if it was changed.
    usual_nice: Option<i32>,
    /// It must be dropped on the thread that it has changed.
    _not_send: PhantomData<*const ()>,
}

impl Urgency {
    /// Raises the calling thread's priority.
    pub fn raise() -> Self {
        let mut usual_nice = None;
        if let Ok(usual) = nice()
            && set_nice(usual - NICE_STEPS).is_ok()
        {
            usual_nice = Some(usual);
        }
        Self {
            usual_nice,
            _not_send: PhantomData,
        }
    }
}

impl Drop for Urgency {
    fn drop(&mut self) {
        if let Some(usual) = self.usual_nice {
            let _ = set_nice(usual);
        }
    }
}

/// Gives the calling thread, and those that it starts, only the CPU time that nothing else wants
/// (`SCHED_IDLE`). If the kernel refuses, the thread goes on as it was.
pub fn run_only_when_idle() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the pointer is to a whole structure, which the call only reads.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) };
}

/// On Linux each thread has a nice value of its own, and "process 0" is the calling thread.
fn nice() -> nix::Result<i32> {
    // -1 is a nice value too, so only `errno` tells of a failure.
    Errno::clear();
    // SAFETY: the call takes no pointer.
    let value = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    if value == -1 && Errno::last_raw() != 0 {
        return Err(Errno::last());
    }
    Ok(value)
}

fn set_nice(value: i32) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, value) })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers that proc(5) gives these fields of `stat`.
    const NICE_FIELD: usize = 19;
    const POLICY_FIELD: usize = 41;

    fn own_stat_field(number: usize) -> i32 {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        let (_, from_third_field) = stat.rsplit_once(')').unwrap();
        let field = from_third_field.split_whitespace().nth(number - 3);
        field.unwrap().parse().unwrap()
    }

    #[test]
    fn a_thread_lowers_its_own_priority_and_no_other_threads() {
        let usual_nice = own_stat_field(NICE_FIELD);
        let usual_policy = own_stat_field(POLICY_FIELD);
        let lowered = std::thread::spawn(|| {
            set_nice(19).unwrap();
            assert_eq!(nice(), Ok(19));
            assert_eq!(own_stat_field(NICE_FIELD), 19);
            run_only_when_idle();
            assert_eq!(own_stat_field(POLICY_FIELD), libc::SCHED_IDLE);
        });
        lowered.join().unwrap();
        assert_eq!(own_stat_field(NICE_FIELD), usual_nice);
        assert_eq!(own_stat_field(POLICY_FIELD), usual_policy);
    }
}
