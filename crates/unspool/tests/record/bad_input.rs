//! Bad input fails with its cause and its remedy, before any command runs, and leaves no file.

use crate::harness::Scratch;
use crate::harness::scripts::{COPY_PROFILER, RECORD_AS_NOBODY};

/// Runs `script` after `prepare`. A command that it launches would make a file, as would an output.
#[track_caller]
fn assert_refused(prepare: &str, script: &str, status: i32, words: &[&str]) {
    let scratch = Scratch::new(prepare);
    let before = scratch.files();
    let outcome = scratch.expect(status, script);
    outcome.assert_said(words);
    assert_eq!(scratch.files(), before, "{outcome:?}");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn missing_command_is_refused_as_a_shell_would() {
    assert_refused(
        "",
        "$RECORD -- no-such-command",
        127,
        &["no-such-command", "PATH"],
    );
    assert_refused(
        "touch text",
        "$RECORD -- ./text",
        126,
        &["./text", "executable"],
    );
}

#[test]
fn no_target_or_two_are_refused() {
    assert_refused("", "$RECORD", 2, &["Usage"]);
    assert_refused(
        "",
        "$RECORD -p $$ -- touch ran",
        2,
        &["cannot be used with"],
    );
}

#[test]
fn dead_pid_is_refused() {
    assert_refused(
        "",
        "$RECORD -p $$,$(sh -c 'echo $$')",
        1,
        &["pid", "no such process"],
    );
}

#[test]
fn folder_that_is_no_cgroup_is_refused() {
    assert_refused(
        "mkdir plain",
        "$RECORD --cgroup plain",
        1,
        &["plain", "/sys/fs/cgroup"],
    );
}

#[test]
fn unknown_extension_is_refused() {
    assert_refused(
        "",
        "$RECORD -o out.png -- touch ran",
        1,
        &["out.png", ".folded"],
    );
}

#[test]
fn unwritable_output_is_refused() {
    assert_refused(
        "",
        "$RECORD -o missing/out.svg -- touch ran",
        1,
        &["missing/out.svg", "create its folder"],
    );
    assert_refused(
        "mkdir out.svg",
        "$RECORD -o out.svg -- touch ran",
        1,
        &["out.svg", "folder"],
    );
    assert_refused(
        "",
        "unspool record --stats missing/stats -- touch ran",
        1,
        &["missing/stats"],
    );
    let script = format!("{RECORD_AS_NOBODY} -o closed/out.svg -- touch ran");
    assert_refused(
        &format!("{COPY_PROFILER}; mkdir -m 755 closed"),
        &script,
        1,
        &["closed/out.svg", "denied"],
    );
}

#[test]
fn impossible_rate_or_duration_is_refused() {
    assert_refused("", "$RECORD -F 0 -- touch ran", 1, &["0 Hz", "at least 1"]);
    assert_refused(
        "",
        "$RECORD -F 9999999 -- touch ran",
        1,
        &["9999999 Hz", "highest"],
    );
    assert_refused("", "$RECORD -d soon -- touch ran", 2, &["soon", "500ms"]);
    assert_refused("", "$RECORD -d 0 -- touch ran", 2, &["zero", "500ms"]);
}

#[test]
fn missing_debug_folder_is_refused() {
    assert_refused(
        "",
        "$RECORD --debug-dir missing -- touch ran",
        1,
        &["missing", "no such folder"],
    );
}

#[test]
fn kernel_walker_is_refused_without_privilege() {
    assert_refused(
        COPY_PROFILER,
        &format!("{RECORD_AS_NOBODY} --walker kernel -- touch ran"),
        1,
        &["kernel walker", "--walker user"],
    );
}

#[test]
fn another_users_process_is_refused() {
    assert_refused(
        COPY_PROFILER,
        &format!("{RECORD_AS_NOBODY} -p $$; true"),
        1,
        &["cannot sample pid", "sudo"],
    );
}

#[test]
fn file_that_is_not_elf_or_not_a_profile_is_refused() {
    assert_refused(
        "echo text >text",
        "unspool inspect text",
        1,
        &["text", "ELF"],
    );
    assert_refused(
        "head -c 100 /bin/sh >stump",
        "unspool inspect stump",
        1,
        &["cannot inspect stump"],
    );
    assert_refused(
        "echo text >text",
        "unspool symbolize text -o out.folded",
        1,
        &["cannot read text"],
    );
}
