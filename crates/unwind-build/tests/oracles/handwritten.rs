//! CFI that compilers do not write, and files that lack a part.

use std::collections::HashMap;

use unspool_elf::{Elf, Source};
use unspool_unwind_build::compile;

use crate::readelf;
use crate::support::{Binary, Scratch, remove_section_headers, symbols};

const FRAMES: &str = "gcc $CFLAGS -O2 $SRC/frames.c -o app";

/// A file that is assembled from a fixture, and the address of each of its labels.
struct Labelled {
    file: Binary,
    labels: HashMap<String, u64>,
}

impl Labelled {
    fn assemble(name: &str) -> Self {
        let scratch = Scratch::new(&format!("as $SRC/{name} -o app.o; ld app.o -o app"));
        Self {
            file: Binary::open(&scratch.path("app")),
            labels: symbols(&scratch.path("app")),
        }
    }

    #[track_caller]
    fn assert(&self, label: &str, rule: &str) {
        let found = self.file.rule_at(self.labels[label]).to_string();
        assert_eq!(found.replace(" keeps-others", ""), rule, "at {label}");
    }
}

#[test]
fn restoring_a_state_restores_the_cfa_and_every_register() {
    let file = Labelled::assemble("directives.s");
    file.assert("epilogue", "cfa=rsp+8 ra=[cfa-8]");
    file.assert(
        "restored_once",
        "cfa=rsp+24 ra=[cfa-8] rbp=[cfa-16] rbx=[cfa-24]",
    );
    file.assert("restored_twice", "cfa=rsp+16 ra=[cfa-8] rbp=[cfa-16]");
    file.assert("huge", "cfa=rsp+305419896 ra=[cfa-8]");
}

#[test]
fn an_impossible_rule_is_invalid_and_never_a_root() {
    let file = Labelled::assemble("directives.s");
    file.assert("_start", "root");
    for at in ["restored_too_often", "no_return_address", "below_the_stack"] {
        file.assert(at, "invalid");
    }
}

#[test]
fn every_spelling_of_an_expression_gives_one_rule() {
    let file = Labelled::assemble("directives.s");
    for at in ["loaded_1", "loaded_2", "loaded_3"] {
        file.assert(at, "cfa=[rsp+40]+8 ra=[cfa-8]");
    }
    for at in ["indexed_1", "indexed_2"] {
        file.assert(at, "cfa=[rsp+8+r9*8]+8 ra=[cfa-8]");
    }
    file.assert("loaded_twice", "unsupported");
    file.assert("after_expressions", "cfa=rsp+32 ra=[cfa-8]");
}

#[test]
fn overlapping_empty_and_zero_length_records_are_settled_by_a_fixed_rule() {
    let file = Labelled::assemble("records.s");
    for (label, size) in [
        ("outer", 16),
        ("inner", 24),
        ("outer_again", 16),
        ("empty", 8),
        ("twice", 40),
        ("last", 56),
    ] {
        file.assert(label, &format!("cfa=rsp+{size} ra=[cfa-8]"));
    }
    file.assert("nothing", "none");
}

fn changed(original: &Binary, change: impl FnOnce(&mut [u8])) -> Binary {
    let mut bytes = std::fs::read(&original.path).unwrap();
    change(&mut bytes);
    Binary::of(
        &original.path,
        Elf::parse(Source::from_bytes(bytes)).unwrap(),
    )
}

/// The starts of the functions of `original` whose rules differ in `other`.
fn differences(original: &Binary, other: &Binary) -> Vec<u64> {
    let fdes = readelf::fdes(original);
    assert!(fdes.len() > 10);
    let differs = |fde: &&readelf::Fde| {
        fde.addresses
            .clone()
            .any(|at| original.rule_at(at) != other.rule_at(at))
    };
    fdes.iter()
        .filter(differs)
        .map(|fde| fde.addresses.start)
        .collect()
}

#[test]
fn a_damaged_record_costs_only_itself() {
    let scratch = Scratch::new(FRAMES);
    let original = Binary::open(&scratch.path("app"));
    let start = symbols(&original.path)["many_registers"];
    let fde = readelf::fdes(&original)
        .into_iter()
        .find(|fde| fde.addresses.start == start)
        .unwrap();
    let record = original.elf.section(".eh_frame").unwrap().offset.0 as usize + fde.offset;
    // Each is an offset in the record, and the bytes that are written there.
    let length = |length: u32| (0, length.to_le_bytes());
    let cie_pointer = (4, [0x55; 4]);
    let instructions = (17, [0x3f; 4]);
    let mut damages = vec![
        length(0x7fff_0000),
        length(0),
        length(8),
        cie_pointer,
        instructions,
    ];
    for extra in (4..400).step_by(4) {
        damages.push(length(
            u32::from(original_length(&original, record)) + extra,
        ));
    }
    for (at, damage) in damages {
        let damaged = changed(&original, |bytes| {
            bytes[record + at..][..4].copy_from_slice(&damage);
        });
        let lost = differences(&original, &damaged);
        assert!(
            lost.iter().all(|&lost| lost == start),
            "{damage:x?} at {at} loses {lost:x?}"
        );
    }
}

fn original_length(file: &Binary, record: usize) -> u8 {
    std::fs::read(&file.path).unwrap()[record]
}

#[test]
fn program_headers_alone_or_the_section_alone_are_enough() {
    let scratch = Scratch::new(&format!("{FRAMES}; {FRAMES}2 -Wl,--no-eh-frame-hdr"));
    let [original, no_header] = ["app", "app2"].map(|name| Binary::open(&scratch.path(name)));
    assert!(no_header.elf.section(".eh_frame_hdr").is_none());
    assert_eq!(differences(&original, &no_header), []);
    assert_eq!(
        differences(&original, &changed(&original, remove_section_headers)),
        []
    );
}

#[test]
fn debug_frame_serves_compressed_and_from_a_separate_file() {
    let scratch = Scratch::new(&format!(
        "{FRAMES}; {FRAMES}2 -g -fno-asynchronous-unwind-tables
         for format in zlib zlib-gnu zstd; do objcopy --compress-debug-sections=$format app2 $format; done
         objcopy --only-keep-debug zlib debug; strip app2 -o stripped"
    ));
    let original = Binary::open(&scratch.path("app"));
    for name in ["app2", "zlib", "zlib-gnu", "zstd"] {
        let file = Binary::open(&scratch.path(name));
        assert!(file.source(".debug_frame").functions > 10);
        assert_eq!(differences(&original, &file), [], "{name}");
    }
    let mut stripped = Binary::open(&scratch.path("stripped"));
    stripped.compiled = compile(
        &stripped.elf,
        Some(&Elf::open(&scratch.path("debug")).unwrap()),
    )
    .unwrap();
    assert_eq!(differences(&original, &stripped), []);
}
