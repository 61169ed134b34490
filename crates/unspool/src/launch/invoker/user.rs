//! Who ran sudo, and doing things with their rights.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};

use nix::unistd::geteuid;
use unspool_linux::procfs;
use unspool_linux::this_thread::set_credentials;

const MAX_ANCESTORS: usize = 64;

pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(super) groups: Vec<u32>,
}

/// `None` unless another user has made us root by way of sudo.
pub(crate) fn find() -> Option<User> {
    find_even_root().filter(|user| user.uid != 0)
}

/// As [`find`], but also if it was root who ran sudo.
pub(super) fn find_even_root() -> Option<User> {
    if !geteuid().is_root() {
        return None;
    }
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let uid = number("SUDO_UID")?;
    let gid = number("SUDO_GID")?;
    // The C library's name service is not asked, since a static binary cannot load its modules. The
    // user's own shell has the same groups, and `/etc/group` has most of them.
    let groups = match nearest_process_of(uid) {
        Some(shell) => procfs::status_numbers(shell, "Groups"),
        None => listed_groups(env::var_os("SUDO_USER").as_deref(), gid),
    };
    Some(User { uid, gid, groups })
}

/// Does the work with the rights of the user who ran sudo, or not at all if those cannot be taken
/// on. Without sudo, it does it with ours.
pub(crate) fn with_their_rights(work: impl FnOnce() + Send) {
    let Some(user) = find() else {
        work();
        return;
    };
    // To the kernel, credentials belong to a thread. So a new thread gives up root, and ends.
    let work_as_user = || {
        if set_credentials(user.uid, user.gid, &user.groups).is_ok() {
            work();
        }
    };
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, work_as_user);
    });
}

/// This process, its parent, and so on.
pub(super) fn ancestors() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(std::process::id()), |&pid| procfs::parent(pid)).take(MAX_ANCESTORS)
}

/// The first of our [`ancestors`] whose effective user is `uid`.
pub(super) fn nearest_process_of(uid: u32) -> Option<u32> {
    ancestors().find(|&pid| uids_of(pid).is_some_and(|uids| uids.effective == uid))
}

pub(super) struct Uids {
    pub(super) real: u32,
    pub(super) effective: u32,
}

pub(super) fn uids_of(pid: u32) -> Option<Uids> {
    match procfs::status_numbers(pid, "Uid")[..] {
        [real, effective, ..] => Some(Uids { real, effective }),
        _ => None,
    }
}

/// Whether a process has the same name as ours, as the unspool has that ran sudo for `--sudo`.
pub(super) fn is_unspool(pid: u32) -> bool {
    procfs::thread_name(pid) == procfs::thread_name(std::process::id())
}

/// The home folder that `/etc/passwd` gives.
pub(super) fn listed_home(uid: u32) -> Option<String> {
    for entry in entries("/etc/passwd") {
        if let [_name, _password, listed_uid, _gid, _comment, home, ..] = &entry[..]
            && *listed_uid == uid.to_string()
        {
            return Some(home.clone());
        }
    }
    None
}

/// The groups that `/etc/group` gives `user`, and their `own`.
fn listed_groups(user: Option<&OsStr>, own: u32) -> Vec<u32> {
    let mut groups = Vec::new();
    for entry in entries("/etc/group") {
        if let [_name, _password, gid, members, ..] = &entry[..]
            && members
                .split(',')
                .any(|member| Some(OsStr::new(member)) == user)
            && let Ok(gid) = gid.parse()
        {
            groups.push(gid);
        }
    }
    groups.push(own);
    groups
}

/// The fields of each line of a file such as `/etc/passwd`.
fn entries(path: &str) -> Vec<Vec<String>> {
    let Ok(file) = fs::File::open(path) else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
        entries.push(
            String::from_utf8_lossy(&line)
                .split(':')
                .map(String::from)
                .collect(),
        );
    }
    entries
}
