//! Whole profiles: several files, frames to leave alone, the kernel.

use std::sync::Mutex;

use unspool_elf::{Elf, Source};
use unspool_profile::{Frame, Line, Mapping, MappingId, Profile};
use unspool_symbols::{Binary, Options, Origin, name_frames, name_kernel_frames};

use crate::oracles::functions;
use crate::support::{LEDGER, SPLIT, Scratch, open, record};

fn merge(profiles: impl IntoIterator<Item = Profile>) -> Profile {
    let mut all = Profile::default();
    for profile in profiles {
        let first = all.mappings.len() as u32;
        let moved = |frame: Frame| Frame {
            mapping: MappingId(first + frame.mapping.0),
            ..frame
        };
        all.frames.extend(profile.frames.into_iter().map(moved));
        all.mappings.extend(profile.mappings);
    }
    all
}

fn names(profile: &Profile) -> Vec<&str> {
    profile
        .frames
        .iter()
        .map(|frame| frame.lines.last().map_or("?", |line| &line.function))
        .collect()
}

#[test]
fn two_segments_are_one_file() {
    let scratch = Scratch::new(
        "gcc -c $SRC/layout.s; ld -shared --section-start=.other=0x800000 layout.o -o app",
    );
    let app = scratch.path("app");
    let mut profile = record(&app, &[functions(&app, &[])["base"].start, 0x800000]);
    assert_eq!(profile.mappings.len(), 2);
    let steps = Mutex::new(Vec::new());
    name_frames(
        &mut profile,
        &Options::default(),
        |_| open(&app),
        |done, all| steps.lock().unwrap().push((done, all)),
    );
    assert_eq!(names(&profile), ["base", "?"]);
    assert_eq!(steps.into_inner().unwrap(), [(0, 1), (1, 1)]);
}

#[test]
fn files_with_one_path_and_build_id_keep_their_own_names() {
    let scratch = Scratch::new(&format!(
        "for name in red blue; do {LEDGER} -Wl,--build-id=0x0123 -Dexported=$name; mv app $name; done"
    ));
    let colours = ["red", "blue"];
    let of = |name| {
        record(
            &scratch.path(name),
            &[functions(&scratch.path(name), &[])[name].start],
        )
    };
    let mut profile = merge(colours.map(of));
    for mapping in &mut profile.mappings {
        (mapping.path, mapping.code_hash) = ("/app".into(), None);
    }
    name_frames(
        &mut profile,
        &Options::default(),
        |id| open(&scratch.path(colours[id.0 as usize])),
        |_, _| {},
    );
    assert_eq!(names(&profile), colours);
}

#[test]
fn named_and_skipped_frames_are_left_alone_and_open_files_need_no_path() {
    let scratch = Scratch::new(&format!("{LEDGER}; {SPLIT}"));
    let main = functions(&scratch.path("full"), &[])["main"].start;
    let mut profile = merge([
        record(&scratch.path("app"), &[main, main]),
        record(&scratch.path("full"), &[main]),
    ]);
    profile.frames[0].lines.push(Line {
        function: "kept".into(),
        ..Line::default()
    });
    let elf = Elf::parse(Source::from_bytes(
        std::fs::read(scratch.path("app")).unwrap(),
    ))
    .unwrap();
    let debug = Some((
        scratch.path("app.debug"),
        Elf::open(&scratch.path("app.debug")).unwrap(),
    ));
    scratch.run("rm app app.debug");
    let origins = [
        Origin::Open(Binary {
            debug,
            ..Binary::from(elf)
        }),
        Origin::Skip,
    ];
    let notes = name_frames(
        &mut profile,
        &Options::default(),
        |id| origins[id.0 as usize].clone(),
        |_, _| {},
    );
    assert_eq!(
        (names(&profile), notes),
        (vec!["kept", "main", "?"], Vec::new())
    );
}

#[test]
fn libraries_without_their_debug_packages_share_one_note() {
    let scratch = Scratch::new(&format!(
        "{LEDGER}; {SPLIT}; objcopy --add-gnu-debuglink=app.debug app"
    ));
    let main = functions(&scratch.path("full"), &[])["main"].start;
    let mut profile = merge((0..5).map(|_| record(&scratch.path("app"), &[main])));
    for (number, mapping) in profile.mappings.iter_mut().enumerate() {
        mapping.path = format!("/usr/lib/lib{number}.so");
    }
    let notes = name_frames(
        &mut profile,
        &Options::default(),
        |_| open(&scratch.path("app")),
        |_, _| {},
    );
    assert!(
        notes.len() == 1 && notes[0].contains("lib0.so, lib1.so, lib2.so and 2 more"),
        "{notes:?}"
    );
}

#[test]
fn the_running_kernel_names_its_frames_or_says_why_not() {
    let listed = Scratch::new("").run("awk '$3 == \"vfs_read\" { print $1 }' /proc/kallsyms");
    let start = u64::from_str_radix(listed.trim(), 16).unwrap();
    let mut profile = Profile {
        mappings: ["[kernel.kallsyms]", "[anon]"]
            .map(|path| Mapping {
                path: path.into(),
                ..Mapping::default()
            })
            .into(),
        frames: [0, 1]
            .map(|id| Frame::new(MappingId(id), start + 8, Vec::new()))
            .into(),
        ..Profile::default()
    };
    profile.frames[0].code = unspool_profile::Code::KERNEL;
    let note = name_kernel_frames(&mut profile);
    assert_eq!(note.is_some(), start == 0);
    assert_eq!(
        names(&profile),
        [if start == 0 { "?" } else { "vfs_read" }, "?"]
    );
}
