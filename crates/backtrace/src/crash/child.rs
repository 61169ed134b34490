//! Has a copy of the process write some text.
//!
//! Naming frames needs the allocator, whose heap may be corrupt or locked. In a child, that can only
//! end or stall the child, and the core dump stays as the crash has left it.

use std::ffi::c_int;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::system::map_shared_memory;

/// A child that cannot allocate within this time has inherited a locked heap. Another thread may have
/// held the lock for only a moment, so a second child gets a chance.
const FIRST_ALLOCATION: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 2;
/// How long naming may take. It reads DWARF, perhaps from a slow disk.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Whether this process is such a child.
pub fn is_naming_crash() -> bool {
    IS_CHILD.load(Relaxed)
}

/// What the two share. All zeros is its first state.
struct Shared {
    can_allocate: AtomicBool,
    /// Set once the text is whole.
    length: AtomicUsize,
    text: [u8; 4 << 20],
}

/// Runs `write` in a child, and gives `take` what that has written. False if the child has failed.
pub(super) fn write_in_child(
    mut write: impl FnMut(&mut dyn fmt::Write) -> fmt::Result,
    take: impl FnOnce(&[u8]),
) -> bool {
    let Ok(memory) = map_shared_memory(size_of::<Shared>()) else {
        return false;
    };
    let shared = memory.cast::<Shared>();
    // SAFETY: the mapping has that size. Only a child writes the text, and before it sets the length.
    unsafe {
        let (can_allocate, length) = (&(*shared).can_allocate, &(*shared).length);
        for _ in 0..ATTEMPTS {
            // The C library's `fork` would take the allocator's locks.
            match libc::syscall(
                libc::SYS_clone,
                libc::SIGCHLD,
                0usize,
                0usize,
                0usize,
                0usize,
            ) {
                0 => run_child(shared, &mut write),
                -1 => break,
                child => await_child(child as c_int, can_allocate),
            }
            if can_allocate.load(Acquire) {
                break;
            }
        }
        let length = length.load(Acquire);
        if length > 0 {
            take(&(&(*shared).text)[..length]);
        }
        libc::munmap(memory.cast(), size_of::<Shared>());
        length > 0
    }
}

unsafe fn run_child(
    shared: *mut Shared,
    write: &mut dyn FnMut(&mut dyn fmt::Write) -> fmt::Result,
) -> ! {
    IS_CHILD.store(true, Relaxed);
    // SAFETY: this process has one thread, and ends here. `shared` is as in `write_in_child`.
    unsafe {
        // A crash of the child is to leave no core dump and no message. Closing also frees some
        // descriptors, if running out of them was what went wrong.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        leave_quietly_on_crash();
        for descriptor in 0..16 {
            libc::close(descriptor);
        }
        let mut text = std::hint::black_box(String::with_capacity(64 << 10));
        (*shared).can_allocate.store(true, Release);
        let room = &mut (*shared).text;
        if write(&mut text).is_ok() && text.len() <= room.len() {
            room[..text.len()].copy_from_slice(text.as_bytes());
            (*shared).length.store(text.len(), Release);
        }
        libc::_exit(0)
    }
}

unsafe fn leave_quietly_on_crash() {
    extern "C" fn leave(_: c_int) {
        // SAFETY: it runs nothing of the program's.
        unsafe { libc::_exit(1) }
    }
    // SAFETY: a set of all zeros is empty, and `leave` is a handler.
    unsafe {
        let mut faults = std::mem::zeroed();
        for signal in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGABRT,
            libc::SIGILL,
            libc::SIGFPE,
        ] {
            libc::signal(signal, leave as *const () as libc::sighandler_t);
            libc::sigaddset(&mut faults, signal);
        }
        libc::sigprocmask(libc::SIG_UNBLOCK, &faults, std::ptr::null_mut());
    }
}

fn await_child(child: c_int, can_allocate: &AtomicBool) {
    // It is over, too, if another thread has reaped it.
    // SAFETY: no status is asked for.
    let has_ended = || unsafe { libc::waitpid(child, std::ptr::null_mut(), libc::WNOHANG) } != 0;
    let started = Instant::now();
    let mut is_killed = false;
    while !has_ended() {
        let limit = if can_allocate.load(Acquire) {
            PATIENCE
        } else {
            FIRST_ALLOCATION
        };
        if started.elapsed() > limit + FIRST_ALLOCATION {
            return;
        }
        if started.elapsed() > limit && !is_killed {
            // SAFETY: it is our child, and has not been reaped.
            is_killed = unsafe { libc::kill(child, libc::SIGKILL) } == 0;
        }
        pause();
    }
}

/// Sleeps for a millisecond.
pub(super) fn pause() {
    // SAFETY: it polls nothing.
    unsafe { libc::poll(std::ptr::null_mut(), 0, 1) };
}
