//! The lines of `/proc/PID/status`, each of which is a key, a colon and some words.

use std::fs;
use std::path::Path;

use super::tasks::folder;

/// The words in the line `key` of a task's `status`.
pub fn status_words(id: u32, key: &str) -> Vec<String> {
    words_in(&folder(id), key)
}

/// The first word in that line.
pub fn status(id: u32, key: &str) -> Option<String> {
    status_words(id, key).into_iter().next()
}

/// The decimal numbers in that line.
pub fn status_numbers(id: u32, key: &str) -> Vec<u32> {
    let words = status_words(id, key);
    words.iter().filter_map(|word| word.parse().ok()).collect()
}

/// The bits that such a line gives in hexadecimal.
pub fn status_mask(id: u32, key: &str) -> Option<u64> {
    mask_in(&folder(id), key)
}

/// The permissions that a process's new files do not get.
pub fn umask(pid: u32) -> Option<u32> {
    u32::from_str_radix(&status(pid, "Umask")?, 8).ok()
}

/// Whether our main thread has the capability with this number in effect.
pub fn has_capability(number: u32) -> bool {
    own_mask("CapEff").is_some_and(|bits| bits >> number & 1 != 0)
}

/// The signals that we ignore. Bit `n - 1` stands for signal `n`.
pub fn ignored_signals() -> u64 {
    own_mask("SigIgn").unwrap_or(0)
}

fn own_mask(key: &str) -> Option<u64> {
    mask_in(Path::new("/proc/self"), key)
}

fn mask_in(task: &Path, key: &str) -> Option<u64> {
    let words = words_in(task, key);
    u64::from_str_radix(words.first()?, 16).ok()
}

fn words_in(task: &Path, key: &str) -> Vec<String> {
    // The task's name is in there, and may not be UTF-8.
    let bytes = fs::read(task.join("status")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    let words = line.unwrap_or_default().split_whitespace();
    words.map(String::from).collect()
}
