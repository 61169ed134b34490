//! Files that release 0.1 wrote. `tests/fixtures/README.md` says how they were made.

use std::fs;
use std::path::Path;

use unspool_profile::{Format, Profile};

use crate::fixture::{text, typical, unnamed, wall, with_runtimes};

const NAMES: [&str; 4] = ["typical", "unnamed", "wall", "with-runtimes"];

fn content(file: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/e0e9920");
    fs::read(folder.join(file)).unwrap()
}

fn read(file: &str) -> Profile {
    Profile::read(&content(file)[..], None).unwrap()
}

#[test]
fn a_released_pprof_file_reads_as_the_profile_that_was_written() {
    assert_eq!(read("typical.pb.gz"), typical());
    assert_eq!(read("unnamed.pb.gz"), unnamed());
    assert_eq!(read("with-runtimes.pb.gz"), with_runtimes());
    // That release did not say how a recording ended, so the reader judges by title and duration.
    let recording = Profile {
        ran_to_end: true,
        ..wall()
    };
    assert_eq!(read("wall.pb.gz"), recording);
}

#[test]
fn released_files_fold_as_the_release_folded_them() {
    for name in NAMES {
        let folded = format!("{name}.folded");
        let expected = String::from_utf8(content(&folded)).unwrap();
        for file in [format!("{name}.pb.gz"), folded] {
            assert_eq!(text(Format::Folded, &read(&file)), expected, "{file}");
        }
    }
}
