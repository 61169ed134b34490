//! The user who ran us through sudo, whose command and files these are.

mod environment;
mod inheritance;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};

use nix::unistd::geteuid;
use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use unspool_sampler::Account;

use crate::terminal;

pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    groups: Vec<u32>,
}

/// `None` unless another user has made us root by way of sudo.
pub(crate) fn find() -> Option<User> {
    find_even_root().filter(|user| user.uid != 0)
}

fn find_even_root() -> Option<User> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let uid = number("SUDO_UID").filter(|_| geteuid().is_root())?;
    let gid = number("SUDO_GID")?;
    // The name service would need its shared libraries. Their own shell knows as much, and local
    // files the most of it.
    let groups = match nearest_process_of(uid) {
        Some(shell) => status(shell, "Groups"),
        None => listed_groups(env::var_os("SUDO_USER").as_deref(), gid),
    };
    Some(User { uid, gid, groups })
}

/// What a command needs to run as it would have without sudo. That holds for root too, whose
/// variables sudo resets.
pub(crate) fn account() -> Option<Account> {
    let User { uid, gid, groups } = find_even_root()?;
    let environment = environment::of(uid);
    if !environment.is_whole {
        if uid == 0 {
            return None;
        }
        terminal::note(
            "the variables that you had exported cannot be read, and the command may lack some; leave out sudo, and \
             give --sudo",
        );
    }
    // Root's nearest process is this one, which has raised its limits.
    let theirs = nearest_process_of(uid).filter(|_| uid != 0);
    let limits = theirs.map(inheritance::limits).unwrap_or_default();
    let umask = theirs.and_then(inheritance::umask);
    Some(Account {
        uid,
        gid,
        groups,
        environment: environment.variables,
        limits,
        umask,
    })
}

/// If `--sudo` has brought us here, takes the descriptors that unspool was first started with, as
/// for `<(command)`.
pub(crate) fn take_descriptors() {
    let name = |pid| fs::read(format!("/proc/{pid}/comm")).ok();
    let Some(first) = find().and_then(|user| nearest_process_of(user.uid)) else {
        return;
    };
    if name(first) == name(std::process::id())
        && let Err(error) = inheritance::take_descriptors(first)
    {
        terminal::note(format_args!(
            "cannot pass open descriptors on through sudo: {error}"
        ));
    }
}

fn nearest_process_of(uid: u32) -> Option<u32> {
    ancestors().find(|&pid| status(pid, "Uid").get(1) == Some(&uid))
}

/// A variable of the environment that [`account`] gives.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    environment::of(find_even_root()?.uid)
        .variables
        .remove(OsStr::new(name))
}

/// Does the work with the rights of the user behind sudo, or not at all. To the kernel, credentials
/// are a thread's own.
pub(crate) fn with_their_rights(work: impl FnOnce() + Send) {
    let Some(user) = find() else { return work() };
    let demoted = || {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        set_thread_groups(&Vec::from_iter(
            user.groups.iter().copied().map(Gid::from_raw),
        ))
        .and_then(|()| set_thread_res_gid(gid, gid, gid))
        .and_then(|()| set_thread_res_uid(uid, uid, uid))
        .map(|()| work())
    };
    std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, demoted)));
}

/// The fields of each line.
fn entries(path: &str) -> impl Iterator<Item = Vec<String>> {
    let lines = fs::File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.map(|line| {
        String::from_utf8_lossy(&line)
            .split(':')
            .map(Into::into)
            .collect()
    })
}

fn listed_groups(user: Option<&OsStr>, own: u32) -> Vec<u32> {
    let has_user = |members: &String| {
        members
            .split(',')
            .any(|member| Some(member.as_ref()) == user)
    };
    let groups = entries("/etc/group").filter(|entry| entry.get(3).is_some_and(has_user));
    groups
        .filter_map(|entry| entry[2].parse().ok())
        .chain([own])
        .collect()
}

fn ancestors() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(std::process::id()), |&pid| {
        status(pid, "PPid").first().copied()
    })
    .take(64)
}

/// The numbers in a line of a process's `status`.
pub(crate) fn status(pid: u32, key: &str) -> Vec<u32> {
    let text = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
        .unwrap_or_default();
    line.split_whitespace()
        .filter_map(|number| number.parse().ok())
        .collect()
}
