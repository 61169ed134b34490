//! The user who ran us through sudo, whose command and files these are.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;

use unspool_sampler::Account;

/// `None` unless we are root by way of sudo.
pub(crate) fn find() -> Option<Account> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let uid = number("SUDO_UID").filter(|&uid| uid != 0 && nix::unistd::geteuid().is_root())?;
    let gid = number("SUDO_GID")?;
    // The name service would need its shared libraries. Their own shell knows as much, and local files the most of it.
    let shell = ancestors().find(|&pid| status(pid, "Uid").get(1) == Some(&uid));
    let name = env::var_os("SUDO_USER");
    let groups = shell.map_or_else(|| listed_groups(name.as_deref(), gid), |pid| status(pid, "Groups"));
    let listed_home =
        || Some(entries("/etc/passwd").find(|entry| entry.get(2) == Some(&uid.to_string()))?.get(5)?.into());
    let home = env::var_os("SUDO_HOME").or_else(|| home_of(shell?)).or_else(listed_home);
    let variables = [("HOME", home), ("USER", name.clone()), ("LOGNAME", name)];
    let variables = variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    Some(Account { uid, gid, groups, variables })
}

/// The fields of each line.
fn entries(path: &str) -> impl Iterator<Item = Vec<String>> {
    let lines =
        fs::File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.map(|line| String::from_utf8_lossy(&line).split(':').map(Into::into).collect())
}

fn listed_groups(user: Option<&OsStr>, own: u32) -> Vec<u32> {
    let has_user = |members: &String| members.split(',').any(|member| Some(member.as_ref()) == user);
    let groups = entries("/etc/group").filter(|entry| entry.get(3).is_some_and(has_user));
    groups.filter_map(|entry| entry[2].parse().ok()).chain([own]).collect()
}

fn ancestors() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(std::process::id()), |&pid| status(pid, "PPid").first().copied()).take(64)
}

/// The numbers in a line of a process's `status`.
pub(crate) fn status(pid: u32, key: &str) -> Vec<u32> {
    let text = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default();
    line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
}

fn home_of(pid: u32) -> Option<OsString> {
    let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let home = variables.split(|&byte| byte == 0).find_map(|variable| variable.strip_prefix(b"HOME="))?;
    Some(OsString::from_vec(home.into()))
}
