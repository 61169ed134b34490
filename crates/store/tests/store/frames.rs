//! What the store keeps of a frame: its names, its address and its language.

use unspool_profile::{Code, Execution, Frame, FrameId, Language, Mapping, MappingId, Profile};
use unspool_store::Query;

use crate::example::*;

#[test]
fn a_frame_with_no_name_keeps_its_address_and_its_functions_start() {
    let (folder, mut writer) = filled();
    // This is how the first release left such a frame.
    database(&folder)
        .execute_batch("UPDATE frames SET lines = x'' WHERE lines IS NULL")
        .unwrap();
    let mut table = writer.unnamed().unwrap();
    table.frames[0].function_offset = 8;
    writer.set_names(&table.mappings, &table.frames).unwrap();

    assert!(writer.unnamed().unwrap().frames.is_empty());
    assert!(folded(&folder, &Query::default()).contains("web;main;app+0x28 100\n"));
    let frames = merged(&folder, &Query::default()).profile.frames;
    assert!(
        frames
            .iter()
            .any(|frame| frame.address == 0x1030 && frame.lines.is_empty())
    );
}

/// One stack of frames that differ only in their code, in a mapping whose path tells nothing.
fn with_codes(codes: &[Code]) -> Profile {
    let mut profile = interval(0, 0, 1);
    profile.mappings = vec![Mapping::unbounded("[scripts]")];
    let frame = Frame::new(MappingId(0), 0, named("run"));
    profile.frames = codes
        .iter()
        .map(|&code| frame.clone().with_code(code))
        .collect();
    profile.stacks.truncate(1);
    profile.stacks[0].frames = (0..codes.len() as u32).map(FrameId).collect();
    profile.samples.truncate(1);
    profile
}

fn codes_of_first_stack(profile: &Profile) -> Vec<Code> {
    profile.stacks[0]
        .frames
        .iter()
        .map(|&id| profile.frame(id).code)
        .collect()
}

#[test]
fn a_frame_keeps_its_language_and_how_it_ran() {
    let mut codes = vec![Code::NATIVE, Code::KERNEL];
    for &language in Language::ALL {
        codes.extend([Code::jit(language), Code::interpreted(language)]);
    }
    let (folder, mut writer) = empty();
    writer.add(&with_codes(&codes)).unwrap();
    assert_eq!(
        codes_of_first_stack(&merged(&folder, &Query::default()).profile),
        codes
    );
}

#[test]
fn a_language_that_a_later_release_has_added_is_read_as_unknown() {
    let (folder, mut writer) = empty();
    writer
        .add(&with_codes(&[Code::interpreted(Language::Python)]))
        .unwrap();
    database(&folder)
        .execute_batch("UPDATE frames SET language = 'Forth'")
        .unwrap();
    assert_eq!(
        codes_of_first_stack(&merged(&folder, &Query::default()).profile),
        [Code {
            language: Language::Unknown,
            execution: Execution::Interpreted
        }]
    );
}
