//! The system calls. This module has `unsafe` code: `nix` knows neither real-time signals nor arm64's
//! thread pointer.
#![allow(unsafe_code)]

use std::io;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use nix::libc::{self, c_int};
use unspool_unwind::{Registers, RuntimeAddress, ShadowStack};

/// A thread that is ready to run stops as soon as it has a CPU.
const PATIENCE: Duration = Duration::from_secs(1);

#[cfg(target_env = "musl")]
type Request = c_int;
#[cfg(not(target_env = "musl"))]
type Request = libc::c_uint;

/// A request whose argument is a number.
pub(super) fn ask(request: Request, tid: u32, number: c_int) -> io::Result<()> {
    // SAFETY: the callers' requests take no pointer.
    match unsafe { libc::ptrace(request, tid, 0usize, number as usize) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The id and the status of a thread that has stopped or ended, if one has. -1 stands for any.
pub(super) fn poll(tid: c_int) -> io::Result<Option<(u32, c_int)>> {
    let mut status = 0;
    // SAFETY: it writes that number.
    match unsafe { libc::waitpid(tid, &mut status, libc::WNOHANG | libc::__WALL) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        tid => Ok(Some((tid as u32, status))),
    }
}

/// The status with which a thread that has been interrupted stops or ends.
pub(super) fn await_stop(tid: u32) -> io::Result<c_int> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some((_, status)) = poll(tid as c_int)? {
            return Ok(status);
        }
        // A sleep would keep the thread stopped for longer than its copy takes.
        if started.elapsed() < Duration::from_millis(1) {
            std::thread::yield_now();
        } else {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn transfer<T: Pod>(request: Request, tid: u32, set: c_int, value: &mut T) -> io::Result<()> {
    let mut vector = libc::iovec {
        iov_base: std::ptr::from_mut(value).cast(),
        iov_len: size_of::<T>(),
    };
    // SAFETY: the kernel uses no more than that length, and any bytes make a `T`.
    if unsafe { libc::ptrace(request, tid, set as usize, &raw mut vector) } == -1 {
        return Err(io::Error::last_os_error());
    }
    // A 32-bit process has a smaller set.
    if vector.iov_len != size_of::<T>() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(())
}

/// What a thread had when it was stopped.
#[derive(Clone, Copy)]
pub struct ThreadRegisters {
    /// Its next instruction.
    pub pc: RuntimeAddress,
    /// Its general registers.
    pub general: Registers,
    /// The address of its control block, if that is known.
    pub thread_pointer: Option<u64>,
    /// Its shadow stack, if it has one. That is read only on arm64.
    pub shadow: Option<ShadowStack>,
}

/// Indices in x86-64's `user_regs_struct`.
#[cfg(target_arch = "x86_64")]
pub(super) mod index {
    /// By DWARF number.
    pub(in crate::trace) const GENERAL: [usize; 16] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    /// Those of a system call.
    pub(in crate::trace) const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    pub(in crate::trace) const RESULT: usize = 10;
    pub(in crate::trace) const SYSTEM_CALL: usize = 15;
    pub(in crate::trace) const PC: usize = 16;
    pub(in crate::trace) const FS_BASE: usize = 21;
    pub(in crate::trace) const COUNT: usize = 27;
}

/// That structure.
#[cfg(target_arch = "x86_64")]
pub(super) type Words = [i64; index::COUNT];

#[cfg(target_arch = "x86_64")]
pub(super) fn words_of(tid: u32) -> io::Result<Words> {
    let mut words = [0; _];
    transfer(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS, &mut words)?;
    Ok(words)
}

#[cfg(target_arch = "x86_64")]
pub(super) fn set_words(tid: u32, mut words: Words) -> io::Result<()> {
    transfer(libc::PTRACE_SETREGSET, tid, libc::NT_PRSTATUS, &mut words)
}

/// Those of a thread that the calling thread has stopped.
#[cfg(target_arch = "x86_64")]
pub fn registers_of(tid: u32) -> io::Result<ThreadRegisters> {
    let words = words_of(tid)?.map(i64::cast_unsigned);
    Ok(ThreadRegisters {
        pc: RuntimeAddress(words[index::PC]),
        general: Registers::all(index::GENERAL.map(|index| words[index])),
        thread_pointer: Some(words[index::FS_BASE]),
        shadow: None,
    })
}

/// Those of a thread that the calling thread has stopped.
#[cfg(target_arch = "aarch64")]
pub fn registers_of(tid: u32) -> io::Result<ThreadRegisters> {
    const NT_ARM_TLS: c_int = 0x401;
    const NT_ARM_GCS: c_int = 0x410;
    const GCS_IS_ON: u64 = 1;
    // x0 to x30, sp, pc and the flags.
    let mut words = [0u64; 34];
    let mut thread_pointer = 0u64;
    transfer(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS, &mut words)?;
    transfer(libc::PTRACE_GETREGSET, tid, NT_ARM_TLS, &mut thread_pointer)?;
    let mut gcs = [0u64; 3];
    let has_set = transfer(libc::PTRACE_GETREGSET, tid, NT_ARM_GCS, &mut gcs).is_ok();
    let [features, _locked, pointer] = gcs;
    Ok(ThreadRegisters {
        pc: RuntimeAddress(words[32]),
        general: Registers::all(std::array::from_fn(|index| words[index])),
        thread_pointer: Some(thread_pointer),
        shadow: (has_set && features & GCS_IS_ON != 0).then_some(ShadowStack { pointer }),
    })
}

/// A stop makes a few calls, such as `epoll_wait`, fail with `EINTR`. This has the kernel make such a
/// call again instead, unless a signal's handler runs first.
#[cfg(target_arch = "x86_64")]
pub(super) fn hide_interruption(tid: u32) -> io::Result<()> {
    const ERESTARTNOHAND: i64 = 514;
    let mut words = words_of(tid)?;
    let call = words[index::SYSTEM_CALL];
    // These two have had their effect all the same.
    let can_be_repeated = call >= 0 && call != libc::SYS_close && call != libc::SYS_connect;
    if can_be_repeated && words[index::RESULT] == -i64::from(libc::EINTR) {
        words[index::RESULT] = -ERESTARTNOHAND;
        set_words(tid, words)?;
    }
    Ok(())
}

/// arm64's kernel has decided on that before the thread stops.
#[cfg(target_arch = "aarch64")]
pub(super) fn hide_interruption(_: u32) -> io::Result<()> {
    Ok(())
}
