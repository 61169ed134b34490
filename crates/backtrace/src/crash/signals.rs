//! The handler of fatal signals.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;
use std::{io, mem, ptr};

use super::child::{PATIENCE, pause};
use super::panics;
use super::report::{Crash, SIGNALS};
use super::stacks::{AlternateStack, map_stack, run_on};
use crate::system::{SavedErrno, map_memory, thread_id};

/// Reading DWARF and demangling both recurse.
const STACK_BYTES: usize = 8 << 20;
/// More than a stack of 8 MiB can hold.
const MAX_FRAMES: usize = 1 << 20;

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What is set aside in advance, since a crash may be for lack of memory.
struct Installed {
    /// The action of each of [`SIGNALS`] before ours.
    earlier: [libc::sigaction; SIGNALS.len()],
    /// Both of these are for the thread that is [`REPORTING`].
    stack_top: usize,
    addresses: usize,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();
/// The thread that is printing its report, or 0.
static REPORTING: AtomicI32 = AtomicI32::new(0);

fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros are the default action. It cannot fail for our signals.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeros are that.
    unsafe { mem::zeroed() }
}

/// Installs the handler, unless that has been done, and gives the calling thread an alternate stack.
pub fn install_signal_handlers() -> io::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _lock = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    mem::forget(AlternateStack::install()?);
    if INSTALLED.get().is_some() {
        return Ok(());
    }
    let installed = Installed {
        earlier: SIGNALS.map(|(signal, _)| exchange(signal, None)),
        stack_top: map_stack(STACK_BYTES)?.expose_provenance() + STACK_BYTES,
        addresses: map_memory(MAX_FRAMES * size_of::<usize>())?.expose_provenance(),
    };
    let installed = INSTALLED.get_or_init(|| installed);
    for ((signal, _), earlier) in SIGNALS.into_iter().zip(&installed.earlier) {
        let mut action = default_action();
        action.sa_sigaction = on_signal as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | earlier.sa_flags & libc::SA_RESTART;
        // SAFETY: it is given a set.
        unsafe { libc::sigfillset(&mut action.sa_mask) };
        // A signal that the program ignores is no crash.
        if earlier.sa_sigaction != libc::SIG_IGN {
            exchange(signal, Some(&action));
        }
    }
    Ok(())
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|&(number, _)| number == signal);
    let (Some(installed), Some(index)) = (INSTALLED.get(), index) else {
        return;
    };
    let errno = SavedErrno::new();
    let earlier = &installed.earlier[index];
    let is_fatal = earlier.sa_sigaction == libc::SIG_DFL;
    // SAFETY: the kernel passes these, and so does a later handler that chains to us, if it passes any.
    let crash = unsafe {
        info.as_ref()
            .zip(context.cast::<libc::ucontext_t>().as_ref())
    };
    let crash = crash.map(|(info, context)| Crash {
        name: SIGNALS[index].1,
        info,
        context,
    });
    if let Some(crash) = &crash
        && !(signal == libc::SIGABRT && panics::has_been_reported())
        && take_turn()
    {
        report(crash, installed);
        // If the process is about to die, other threads that have crashed wait for that.
        if !is_fatal {
            REPORTING.store(0, Release);
        }
    }
    drop(errno);
    if is_fatal {
        return raise_again(signal, info);
    }
    // Rust's own handler answers an overflow with `abort`, and has no room on its stack for a second
    // signal's frame.
    if crash.as_ref().is_some_and(Crash::is_stack_overflow) {
        let index = SIGNALS
            .iter()
            .position(|&(number, _)| number == libc::SIGABRT);
        exchange(libc::SIGABRT, index.map(|index| &installed.earlier[index]));
    }
    // SAFETY: it is called as the kernel would have.
    unsafe { chain(earlier, signal, info, context) };
}

/// Waits until no other thread is reporting. False if that takes longer than a report can.
fn take_turn() -> bool {
    let started = Instant::now();
    let own = thread_id();
    while let Err(other) = REPORTING.compare_exchange(0, own, Acquire, Relaxed) {
        if other == own || started.elapsed() > 2 * PATIENCE {
            return false;
        }
        pause();
    }
    true
}

fn report(crash: &Crash<'_>, installed: &Installed) {
    // SAFETY: the thread whose turn it is has both mappings to itself. Signals are blocked again here
    // because a later handler may have called us with its own mask.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let addresses = ptr::with_exposed_provenance_mut(installed.addresses);
        let addresses = std::slice::from_raw_parts_mut(addresses, MAX_FRAMES);
        let top = ptr::with_exposed_provenance_mut(installed.stack_top);
        run_on(top, &mut || crash.report(addresses));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// Has the same signal kill the process as soon as the handler has returned. So the core dump has the
/// registers and the details of the crash, and nothing of ours.
fn raise_again(signal: c_int, info: *mut libc::siginfo_t) {
    exchange(signal, Some(&default_action()));
    let (pid, tid) = (std::process::id(), thread_id());
    // SAFETY: the kernel checks the pointer.
    unsafe {
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, signal, info) != 0 {
            libc::syscall(libc::SYS_tgkill, pid, tid, signal);
        }
    }
}

/// Calls the handler that was there before ours, with the mask and the effect that its flags ask for.
unsafe fn chain(
    earlier: &libc::sigaction,
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    if earlier.sa_flags & libc::SA_RESETHAND != 0 {
        exchange(signal, Some(&default_action()));
    }
    // SAFETY: the masks are sets. A handler that takes one argument ignores the other two.
    unsafe {
        if let Some(context) = context.cast::<libc::ucontext_t>().as_ref() {
            let mut mask = earlier.sa_mask;
            for number in 1..=libc::SIGRTMAX() {
                if libc::sigismember(&context.uc_sigmask, number) == 1 {
                    libc::sigaddset(&mut mask, number);
                }
            }
            if earlier.sa_flags & libc::SA_NODEFER == 0 {
                libc::sigaddset(&mut mask, signal);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        }
        mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
    }
}
