//! Which source files a profile can get read.

use std::fs::File;
use std::time::{Duration, SystemTime};

use unspool_profile::{Format, Profile};

use crate::shell::Shell;

const FILES: &str = "chmod 755 .
    for file in open.c private.c group.c newer.c notes.txt large.c; do
        echo text-of-$file >$file
    done
    chmod 644 *; chmod 600 private.c; chmod 640 group.c
    touch -d tomorrow newer.c
    truncate -s 17M large.c
    ln -s notes.txt link.c
    mkfifo pipe.c";

/// Writes `a.pb.gz`, which has a sample on the first line of each file of the folder.
fn write_profile(shell: &Shell) {
    let folded = shell.run("ls | sed 's/.*/t;& 1/'");
    let mut profile = Profile::read(folded.as_bytes(), None).unwrap();
    // Only `newer.c` has changed since then.
    profile.start = Some(SystemTime::now() + Duration::from_secs(60));
    for line in profile.frames.iter_mut().flat_map(|frame| &mut frame.lines) {
        line.file = Some(shell.path(&line.function).display().to_string());
        line.line = Some(1);
    }
    let mut file = File::create(shell.path("a.pb.gz")).unwrap();
    Format::Pprof.write(&profile, &mut file).unwrap();
}

/// The files whose text a report shows when it is run with the variables in `environment`.
fn shown(environment: &str) -> Vec<String> {
    let shell = Shell::new();
    shell.run(FILES);
    write_profile(&shell);
    let report = shell.run(&format!("{environment} unspool report a.pb.gz"));
    let mut files = Vec::new();
    for line in report.lines() {
        if let Some((_, file)) = line.split_once("text-of-") {
            files.push(file.to_owned());
        }
    }
    files
}

#[test]
fn only_unchanged_regular_source_files_are_read() {
    assert_eq!(shown(""), ["group.c", "open.c", "private.c"]);
}

#[test]
fn under_sudo_only_what_the_user_could_read_is() {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
    assert_eq!(shown("SUDO_UID=65534 SUDO_GID=65534"), ["open.c"]);
}

#[test]
fn a_variable_turns_it_off() {
    assert!(shown("UNSPOOL_NO_SOURCE=1").is_empty());
}
