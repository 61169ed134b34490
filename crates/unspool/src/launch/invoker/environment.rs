//! The environment that the user had when they ran sudo.
//!
//! `/proc/PID/environ` is what a process was started with. A shell's lacks all that was exported
//! since, such as a virtual environment. That of sudo itself is the one we want: sudo builds
//! another for its command, and stays to wait for it. What is read here goes to a command that runs
//! as that user, and never into our own environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;

use unspool_linux::procfs;

use super::user::{ancestors, is_unspool, listed_home, uids_of, with_their_rights};

pub(super) type Variables = BTreeMap<OsString, OsString>;

/// sudo, su and login set these to describe root.
const OF_THE_ACCOUNT: [&str; 5] = ["HOME", "USER", "LOGNAME", "MAIL", "SHELL"];

pub(super) struct Environment {
    pub(super) variables: Variables,
    /// Otherwise it may lack what the user has exported.
    pub(super) is_whole: bool,
}

/// That of the user `uid`, who ran the nearest sudo above us.
pub(super) fn of(uid: u32) -> Environment {
    let mut child = std::process::id();
    for pid in ancestors().skip(1) {
        let Some(uids) = uids_of(pid) else {
            break;
        };
        let is_sudo = uids.effective == 0
            && (uids.real == uid || uids.real == 0)
            && procfs::thread_name(pid).as_deref() == Some("sudo");
        if is_sudo && let Some(variables) = read(pid) {
            return Environment {
                variables: with_later_changes(variables, pid, child),
                is_whole: true,
            };
        }
        // We have come to the user's own process without reading sudo's environment. Without PAM or
        // a terminal of its own, sudo does not stay; without CAP_SYS_PTRACE, we may not read it.
        if uids.effective == uid && uid != 0 {
            return of_users_process(pid).unwrap_or_else(|| from_ours(uid));
        }
        child = pid;
    }
    from_ours(uid)
}

/// Adds what was set on purpose on the way to us: on sudo's command line, or by a shell that sudo
/// started.
fn with_later_changes(mut variables: Variables, sudo: u32, sudos_child: u32) -> Variables {
    let command_line = fs::read(format!("/proc/{sudo}/cmdline")).unwrap_or_default();
    let from_sudo = read(sudos_child).unwrap_or_default();
    for (name, value) in env::vars_os() {
        let is_new = from_sudo.get(&name) != Some(&value) && !is_of_the_account(&name);
        if is_new || has_assignment(&command_line, &name, &value) {
            variables.insert(name, value);
        }
    }
    variables
}

/// Whether `NAME=value` is an argument, or a word in one, as with `sh -c`.
fn has_assignment(command_line: &[u8], name: &OsStr, value: &OsStr) -> bool {
    let assignment = [name.as_bytes(), b"=", value.as_bytes()].concat();
    let is_gap = |byte: &u8| b"\0 ;".contains(byte);
    command_line
        .windows(assignment.len() + 2)
        .any(|window| match window {
            [before, middle @ .., after] => is_gap(before) && middle == assignment && is_gap(after),
            _ => false,
        })
}

/// The next best thing to sudo's environment: that of the process which ran sudo.
fn of_users_process(pid: u32) -> Option<Environment> {
    let mut variables = read(pid);
    if variables.is_none() {
        with_their_rights(|| variables = read(pid));
    }
    let mut variables = variables?;
    // It is unspool, which has run sudo for `--sudo` and changes no variable.
    if is_unspool(pid) {
        return Some(Environment {
            variables,
            is_whole: true,
        });
    }
    // What sudo let through is newer than the shell's start.
    variables.extend(env::vars_os().filter(|(name, _)| name != "PATH" && !is_of_the_account(name)));
    Some(Environment {
        variables,
        is_whole: false,
    })
}

/// What sudo left, with the user's name and home.
fn from_ours(uid: u32) -> Environment {
    let mut variables: Variables = env::vars_os().collect();
    if let Some(home) = env::var_os("SUDO_HOME").or_else(|| listed_home(uid).map(OsString::from)) {
        variables.insert("HOME".into(), home);
    }
    if let Some(user) = env::var_os("SUDO_USER") {
        variables.insert("USER".into(), user.clone());
        variables.insert("LOGNAME".into(), user);
    }
    Environment {
        variables,
        is_whole: false,
    }
}

fn is_of_the_account(name: &OsStr) -> bool {
    OF_THE_ACCOUNT.iter().any(|known| name == *known)
}

/// The environment that a process was started with.
fn read(pid: u32) -> Option<Variables> {
    let block = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = Variables::new();
    for variable in block.split(|&byte| byte == 0) {
        if let Some(equals) = variable.iter().position(|&byte| byte == b'=') {
            let name = OsStr::from_bytes(&variable[..equals]);
            let value = OsStr::from_bytes(&variable[equals + 1..]);
            variables.insert(name.into(), value.into());
        }
    }
    Some(variables)
}
