//! What a file that we write may tell of the profiled program. A profile is made to be sent to
//! others, so by default it holds no source text, and none of a command's arguments but those that
//! name files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use unspool_profile::Profile;

use crate::launch::invoker;

/// Only so many arguments are looked at. Each costs a look at the disk, and a title that was read
/// from a file can be of any length.
const MOST_ARGUMENTS: usize = 256;

#[derive(Clone, Copy, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Put the text of hot source lines in .html outputs, and all of the command's arguments in
    /// titles. Without this, a file holds no source text, and only the arguments that name files
    #[arg(long)]
    pub(crate) with_source: bool,
}

/// The program and those of its arguments that name a file or a folder.
pub(crate) fn safe_title(command: &[OsString]) -> String {
    let Some((program, arguments)) = command.split_first() else {
        return String::new();
    };
    let mut title = program.clone();
    invoker::with_their_rights(|| {
        let mut follows_secret_option = false;
        for argument in arguments.iter().take(MOST_ARGUMENTS) {
            let is_secret_option = is_secret_option(argument);
            if !is_secret_option
                && !follows_secret_option
                && let Some(file) = named_file(argument)
            {
                title.push(" ");
                title.push(file);
            }
            follows_secret_option = is_secret_option && !argument.as_bytes().contains(&b'=');
        }
    });
    title.display().to_string()
}

/// Whether it is an option whose value is not to be shown, even if a file happens to have that
/// name.
fn is_secret_option(argument: &OsStr) -> bool {
    let text = argument.to_string_lossy().to_lowercase();
    let name = text.split('=').next().unwrap_or_default();
    name.starts_with('-')
        && ["pass", "pwd", "secret", "token", "key"]
            .iter()
            .any(|word| name.contains(word))
}

/// The argument itself if there is such a file, or else the `FILE` of `--option=FILE`.
fn named_file(argument: &OsStr) -> Option<&OsStr> {
    if Path::new(argument).exists() {
        return Some(argument);
    }
    let option = argument.as_bytes().strip_prefix(b"-")?;
    let equals = option.iter().position(|&byte| byte == b'=')?;
    let value = OsStr::from_bytes(&option[equals + 1..]);
    if Path::new(value).exists() {
        Some(value)
    } else {
        None
    }
}

/// Makes a profile safe to send, wherever it came from.
pub(crate) fn withhold(profile: &mut Profile) {
    profile.sources.clear();
    if profile.title_is_safe {
        return;
    }
    profile.title = without_arguments(&profile.title);
    if let Some(baseline) = &mut profile.baseline {
        baseline.title = without_arguments(&baseline.title);
    }
    profile.title_is_safe = true;
}

/// For a title that may be a whole command line, as with `--with-source` and in every profile of
/// version 0.1.
fn without_arguments(title: &str) -> String {
    if is_known_not_to_be_a_command(title) {
        return title.into();
    }
    let words: Vec<OsString> = title
        .split_whitespace()
        .take(1 + MOST_ARGUMENTS)
        .map(OsString::from)
        .collect();
    safe_title(&words)
}

/// Whether it is the title of a running target, or of a query, which starts with a date.
fn is_known_not_to_be_a_command(title: &str) -> bool {
    let Some((first, rest)) = title.split_once(' ') else {
        return false;
    };
    let is_numbers = |text: &str, separator| {
        text.split(separator)
            .all(|number| number.parse::<u32>().is_ok())
    };
    match first {
        "pid" => is_numbers(rest, ','),
        "cgroup" => rest.starts_with('/'),
        "the" => rest == "whole machine",
        _ => first.len() == "2026-01-31".len() && is_numbers(first, '-'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");

    #[test]
    fn only_the_program_and_names_of_files_are_kept() {
        let option = format!("--config={FILE}");
        let words = [
            "app",
            "-psecret",
            "--token",
            "c2VjcmV0=",
            "KEY=/",
            "",
            FILE,
            "/no/such/file",
            &option,
            "--key=",
        ];
        assert_eq!(
            safe_title(&words.map(OsString::from)),
            format!("app {FILE} {FILE}")
        );
    }

    #[test]
    fn a_password_that_is_also_the_name_of_a_file_is_left_out() {
        let words = ["app", "--Password", "/tmp", "--api-key=/tmp", FILE];
        assert_eq!(
            safe_title(&words.map(OsString::from)),
            format!("app {FILE}")
        );
    }

    #[test]
    fn titles_of_running_targets_and_queries_are_left_whole() {
        let query = "2026-12-25 03:10:00 UTC to 2026-12-25 03:15:00 UTC, unit=web.service";
        for title in [
            "pid 12,4211",
            "cgroup /sys/fs/cgroup/gone",
            "the whole machine",
            query,
            "",
        ] {
            assert_eq!(without_arguments(title), title);
        }
        assert_eq!(without_arguments("pid secret"), "pid");
    }
}
