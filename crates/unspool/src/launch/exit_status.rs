//! What a command's exit status says of how it ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

/// A shell reports a program's death by a signal as this plus the signal's number.
pub(super) const KILLED: i32 = 128;
const CRASHES: [Signal; 7] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGABRT,
    Signal::SIGTRAP,
    Signal::SIGSYS,
];

/// The exit code, or 128 plus the signal.
pub(crate) fn shell_status(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => (KILLED + signal) as u8,
        (None, None) => 1,
    }
}

/// Whether it exited, and not with the code that a shell gives after a program has crashed.
pub(super) fn exited_without_crash(status: ExitStatus) -> bool {
    status.code().is_some_and(|code| !is_crash(code - KILLED))
}

/// Whether the command has crashed, or is a shell whose status tells of a crash.
pub(super) fn tells_of_crash(status: ExitStatus) -> bool {
    is_crash(i32::from(shell_status(status)) - KILLED)
}

/// Says how the command crashed, if it did.
pub(super) fn describe_crash(status: ExitStatus) -> Option<String> {
    let signal = status.signal().filter(|&signal| is_crash(signal))?;
    Some(format!(
        "the command crashed with {}",
        describe_death(signal, status)
    ))
}

/// Says how the command crashed, was killed or failed, unless it succeeded.
pub(crate) fn describe_failure(status: ExitStatus) -> Option<String> {
    if let Some(crash) = describe_crash(status) {
        return Some(crash);
    }
    if let Some(signal) = status.signal() {
        return Some(format!(
            "the command was killed by {}",
            describe_death(signal, status)
        ));
    }
    let code = status.code().filter(|&code| code != 0)?;
    let mut text = format!("the command failed with status {code}");
    if is_crash(code - KILLED) {
        text += ", as a shell does when a program crashed with ";
        text += &signal_name(code - KILLED);
    }
    Some(text)
}

pub(crate) fn is_crash(signal: i32) -> bool {
    Signal::try_from(signal).is_ok_and(|signal| CRASHES.contains(&signal))
}

fn describe_death(signal: i32, status: ExitStatus) -> String {
    let core = if status.core_dumped() {
        " (core dumped)"
    } else {
        ""
    };
    format!("{}{core}", signal_name(signal))
}

/// `SIGSEGV`, or `signal 40`.
pub(crate) fn signal_name(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => signal.as_str().into(),
        Err(_) => format!("signal {number}"),
    }
}
