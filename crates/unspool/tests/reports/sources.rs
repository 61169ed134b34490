//! Which source files a profile can get read.

use std::fs::File;
use std::time::{Duration, SystemTime};

use unspool_profile::{Format, Profile};

use crate::shell::Shell;

const FILES: &str =
    "chmod 755 .; for file in open.c private.c group.c newer.c notes.txt large.c; do echo text-of-$file >$file; done
    chmod 644 *; chmod 600 private.c; chmod 640 group.c; touch -d tomorrow newer.c; truncate -s 17M large.c
    ln -s notes.txt link.c; mkfifo pipe.c";

/// The files whose text a report shows, when its profile points at the first line of each.
fn shown(environment: &str) -> Vec<String> {
    let shell = Shell::new();
    shell.run(FILES);
    let folded = shell.run("ls | sed 's/.*/t;& 1/'");
    let mut profile = Profile::read(folded.as_bytes(), None).unwrap();
    profile.start = Some(SystemTime::now() + Duration::from_secs(60));
    for line in profile.frames.iter_mut().flat_map(|frame| &mut frame.lines) {
        (line.file, line.line) = (
            Some(shell.path(&line.function).display().to_string()),
            Some(1),
        );
    }
    Format::Pprof
        .write(&profile, &mut File::create(shell.path("a.pb.gz")).unwrap())
        .unwrap();
    let text = shell.run(&format!("{environment} unspool report a.pb.gz"));
    text.lines()
        .filter_map(|line| Some(line.split_once("text-of-")?.1.into()))
        .collect()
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
