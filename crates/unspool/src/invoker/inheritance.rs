//! What else a process inherits that sudo changes on the way: limits, the umask and open
//! descriptors. They are taken from the user's nearest process above sudo, so a command gets
//! nothing that the user does not have.

use std::fs;
use std::os::fd::{AsRawFd, IntoRawFd};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// In `/proc/PID/limits`, the soft and the hard limit follow a name of this width.
const NAME_COLUMNS: usize = 26;

/// The soft and the hard limit of each resource, in the order of their numbers.
pub(super) fn limits(pid: u32) -> Vec<[u64; 2]> {
    let text = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    let number = |word: &str| {
        if word == "unlimited" {
            Some(libc::RLIM_INFINITY)
        } else {
            word.parse().ok()
        }
    };
    let pair = |line: &str| {
        let mut words = line.get(NAME_COLUMNS..)?.split_whitespace();
        Some([number(words.next()?)?, number(words.next()?)?])
    };
    text.lines().skip(1).map_while(pair).collect()
}

pub(super) fn umask(pid: u32) -> Option<u32> {
    octal_field(&format!("/proc/{pid}/status"), "Umask:")
}

/// Opens, under the same numbers, the descriptors that `pid` left open for sudo, which closed them.
/// This must come before we open any of our own.
pub(super) fn take_descriptors(pid: u32) -> std::io::Result<()> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let Some(number) = entry?
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<i32>().ok())
        else {
            continue;
        };
        let flags = octal_field(&format!("/proc/{pid}/fdinfo/{number}"), "flags:");
        if number > libc::STDERR_FILENO
            && flags.is_some_and(|flags| flags & libc::O_CLOEXEC as u32 == 0)
        {
            numbers.push(number);
        }
    }
    numbers.sort_unstable();
    let Some(highest) = numbers.last() else {
        return Ok(());
    };
    let pid = Pid::from_raw(pid as i32).ok_or(std::io::ErrorKind::InvalidInput)?;
    let process = fcntl_dupfd_cloexec(pidfd_open(pid, PidfdFlags::empty())?, highest + 1)?;
    for number in numbers {
        let mut descriptor = pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?;
        if descriptor.as_raw_fd() < number {
            descriptor = fcntl_dupfd_cloexec(descriptor, number)?;
        }
        // Any other number means that sudo was set up to leave this one open.
        if descriptor.as_raw_fd() == number {
            fcntl_setfd(&descriptor, FdFlags::empty())?;
            // It stays open for as long as we run, as it would have without sudo.
            let _ = descriptor.into_raw_fd();
        }
    }
    Ok(())
}

fn octal_field(path: &str, key: &str) -> Option<u32> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    u32::from_str_radix(
        text.lines().find_map(|line| line.strip_prefix(key))?.trim(),
        8,
    )
    .ok()
}
