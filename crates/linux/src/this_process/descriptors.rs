//! Gets back the descriptors that sudo closed on its way to us. This module has `unsafe` code,
//! since `nix` lacks the calls on pidfds.
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;

/// Opens, under the same numbers, the descriptors that process `pid` left open for its child.
/// Call it before opening any file: a number that is in use is skipped.
pub fn take_descriptors(pid: u32) -> io::Result<()> {
    let numbers = inheritable_descriptors(pid)?;
    let Some(highest) = numbers.last() else {
        return Ok(());
    };
    // The pidfd must not sit on one of the numbers that are to be filled.
    let process = duplicate(open_process(pid)?, highest + 1)?;
    for number in numbers {
        let mut descriptor = copy_from(&process, number)?;
        if descriptor.as_raw_fd() < number {
            descriptor = duplicate(descriptor, number)?;
        }
        // Any other number means that sudo was set up to leave this one open.
        if descriptor.as_raw_fd() == number {
            fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            // It stays open for as long as we run, as it would have without sudo.
            let _ = descriptor.into_raw_fd();
        }
    }
    Ok(())
}

/// The descriptors of `pid` that an exec leaves open, in order, without the three standard ones.
fn inheritable_descriptors(pid: u32) -> io::Result<Vec<RawFd>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let Ok(number) = entry?.file_name().to_string_lossy().parse() else {
            continue;
        };
        let survives_exec = open_flags(pid, number).is_some_and(|all| all & libc::O_CLOEXEC == 0);
        if number > libc::STDERR_FILENO && survives_exec {
            numbers.push(number);
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn open_flags(pid: u32, number: RawFd) -> Option<i32> {
    let info = fs::read(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
    let info = String::from_utf8_lossy(&info);
    let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    i32::from_str_radix(octal.trim(), 8).ok()
}

fn open_process(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let new = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: a descriptor that the call has just returned has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(new as RawFd) })
}

fn copy_from(process: &OwnedFd, number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let new = unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0) };
    let new = Errno::result(new)?;
    // SAFETY: a descriptor that the call has just returned has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(new as RawFd) })
}

/// Moves a descriptor to the first free number from `lowest` on.
fn duplicate(descriptor: OwnedFd, lowest: RawFd) -> io::Result<OwnedFd> {
    let new = fcntl(&descriptor, FcntlArg::F_DUPFD_CLOEXEC(lowest))?;
    // SAFETY: a descriptor that the call has just returned has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(new) })
}
