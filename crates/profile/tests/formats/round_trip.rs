//! Writing pprof and reading it back.

use std::io::Read;

use flate2::read::GzDecoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_profile::{Format, Profile};

use crate::fixture::{bytes, named, typical, unnamed, wall, with_runtimes};

pub(crate) fn round_trip(profile: &Profile) -> Profile {
    Profile::read_pprof(bytes(Format::Pprof, profile).as_slice()).unwrap()
}

pub(crate) fn uncompressed(profile: &Profile) -> Vec<u8> {
    let mut message = Vec::new();
    GzDecoder::new(bytes(Format::Pprof, profile).as_slice())
        .read_to_end(&mut message)
        .unwrap();
    message
}

#[test]
fn named_unnamed_and_empty_profiles_come_back_whole() {
    for profile in [
        typical(),
        unnamed(),
        Profile {
            mappings: unnamed().mappings,
            ..typical()
        },
        Profile::default(),
    ] {
        assert_eq!(round_trip(&profile), profile);
    }
}

#[test]
fn measures_waits_and_the_timeline_come_back() {
    let untimed = Profile {
        period: Default::default(),
        ..typical()
    };
    for profile in [
        wall(),
        Profile {
            timeline: wall().timeline,
            ..typical()
        },
        untimed,
    ] {
        assert_eq!(round_trip(&profile), profile);
    }
}

#[test]
fn each_frames_language_comes_back() {
    assert_eq!(round_trip(&with_runtimes()), with_runtimes());
}

#[test]
fn gzip_is_optional() {
    assert_eq!(
        Profile::read_pprof(uncompressed(&typical()).as_slice()).unwrap(),
        typical()
    );
}

#[test]
fn a_function_named_like_a_marker_or_a_placeholder_stays_a_function() {
    let mut profile = typical();
    profile.frames[0].lines = vec![named("[truncated: no rule]")];
    profile.frames[2].lines = vec![named("libfoo.so+0x1a2b")];
    assert_eq!(round_trip(&profile), profile);
}

#[test]
fn stacks_without_frames_come_back() {
    let mut profile = typical();
    profile.stacks[0].frames.clear();
    profile.stacks[3].frames.clear();
    assert_eq!(round_trip(&profile), profile);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn any_text_and_numbers_come_back(text in "(?s).{0,12}", number: u64, id: u32, count in 0..1u64 << 62) {
        let mut profile = typical();
        profile.title.clone_from(&text);
        profile.lost = number;
        profile.mappings[1].path.clone_from(&text);
        profile.mappings[1].code_hash = Some(number);
        profile.frames[0].lines[0].function.clone_from(&text);
        profile.frames[3].address = number;
        profile.stacks[3].truncated = Some(text.clone());
        profile.threads[0].name = text;
        profile.threads[0].pid = id;
        profile.samples[0].values[0] = count;
        prop_assert_eq!(round_trip(&profile), profile);
    }
}

#[test]
fn unnamed_frames_keep_their_exact_address_and_are_shown_by_their_function() {
    for mut profile in [typical(), unnamed()] {
        profile.frames[3].function_offset = 0x2b;
        assert_eq!(round_trip(&profile), profile);
        let folded = String::from_utf8(bytes(Format::Folded, &profile)).unwrap();
        assert!(folded.contains(";libfoo.so+0x1a00;"), "{folded}");
    }
}

#[test]
fn how_a_recording_ended_comes_back() {
    for ran_to_end in [false, true] {
        let profile = Profile {
            ran_to_end,
            ..wall()
        };
        assert_eq!(
            Profile::read_pprof(&bytes(Format::Pprof, &profile)[..])
                .unwrap()
                .ran_to_end,
            ran_to_end
        );
    }
}

#[test]
fn a_recording_that_does_not_say_how_it_ended_is_judged_by_its_title_and_duration() {
    for (title, milliseconds, expected) in [
        ("./app 3", 2500, true),
        ("./app 3", 30_002, false),
        ("pid 41", 2500, false),
        ("the whole machine", 2500, false),
    ] {
        let duration = std::time::Duration::from_millis(milliseconds);
        let mut message = uncompressed(&Profile {
            title: title.into(),
            duration,
            ..wall()
        });
        let comment = message
            .windows(4)
            .position(|bytes| bytes == b"#ran")
            .unwrap();
        message[comment] = b' ';
        assert_eq!(
            Profile::read_pprof(&message[..]).unwrap().ran_to_end,
            expected,
            "{title} {milliseconds}"
        );
    }
}
