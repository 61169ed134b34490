//! `unspool symbolize`, which names the frames of a recording that was made without names.

use std::collections::HashMap;

use unspool_profile::{Line, Profile};

use crate::harness::Scratch;
use crate::harness::programs::{THROW, THROW_STACKS};

/// Where a frame is, whichever profile has it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Place<'a> {
    file: &'a str,
    address: u64,
}

fn lines_by_place(profile: &Profile) -> HashMap<Place<'_>, &[Line]> {
    let mut lines = HashMap::new();
    for frame in &profile.frames {
        let place = Place {
            file: &profile.mappings[frame.mapping.0 as usize].path,
            address: frame.address,
        };
        lines.insert(place, frame.lines.as_slice());
    }
    lines
}

/// Records C++ with inlined frames unnamed, runs `between`, and compares `symbolize` with naming on
/// the spot.
#[track_caller]
fn assert_named_later(between: &str, options: &str) {
    let scratch = Scratch::new(THROW);
    let on_the_spot = scratch.record("-F 4999", "./app");
    let unnamed = scratch.record("-F 4999 --no-symbols", "./app");
    assert_eq!(unnamed.through("*retry*").samples(), 0, "{unnamed}");
    assert_eq!(unnamed.through("main").samples(), 0, "{unnamed}");
    let later = scratch.run_recording(&format!(
        "mv out.pb.gz bare.pb.gz; {between}
        unspool symbolize bare.pb.gz {options} -o out.pb.gz -o out.folded"
    ));
    later.assert_stacks(THROW_STACKS);

    // Two recordings differ in their samples, but an address that both have must have the same
    // names and lines.
    let later = lines_by_place(&later.profile);
    let mut shared = 0;
    for (place, expected) in lines_by_place(&on_the_spot.profile) {
        let Some(&lines) = later.get(&place) else {
            continue;
        };
        shared += 1;
        // A stub is named from its code, which a debug file lacks.
        let is_stub = expected.iter().any(|line| line.function.ends_with("@plt"));
        if is_stub && place.file.ends_with("/app") && !scratch.path("app").exists() {
            assert_eq!(lines, [], "{place:?}");
        } else {
            assert_eq!(lines, expected, "{place:?}");
        }
    }
    assert!(shared >= 50, "{shared}");
}

#[test]
fn naming_later_equals_naming_on_the_spot() {
    assert_named_later("true", "");
}

#[test]
fn naming_later_needs_only_a_debug_folder() {
    assert_named_later(
        "mkdir debug; objcopy --only-keep-debug app debug/app.debug; rm app",
        "--debug-dir debug",
    );
}

#[test]
fn naming_later_refuses_another_file_at_the_same_path() {
    let scratch = Scratch::new("colours app blue -Wl,--build-id=none");
    scratch.record("--no-symbols", "./app");
    let outcome = scratch.run("mv blue app; unspool symbolize out.pb.gz -o out.folded");
    outcome.assert_said(&["app"]);
    scratch.assert_file_has("out.folded", ";app+0x");
    assert!(!scratch.read("out.folded").contains("blue"));
}
