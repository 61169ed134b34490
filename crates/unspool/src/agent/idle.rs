//! Gives a thread only the CPU time that nothing else wants.
#![allow(unsafe_code)]

/// The threads that it starts inherit this. If the kernel refuses, it goes on as it was.
pub(super) fn demote_this_thread() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the pointer is to a whole structure, which the call only reads.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &raw const parameters) };
}
