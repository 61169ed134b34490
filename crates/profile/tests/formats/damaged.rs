//! Input that `read_pprof` must refuse. Messages are spelled out by field number, apart from the
//! code under test.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use unspool_profile::{Format, Profile};

use crate::fixture::{bytes, text, typical};
use crate::round_trip::uncompressed;

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: u8, value: i64) -> Vec<u8> {
    [vec![field << 3], varint(value as u64)].concat()
}

fn nested(field: u8, body: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2], &varint(body.len() as u64)[..], body].concat()
}

fn numbers(field: u8, fields: &[(u8, i64)]) -> Vec<u8> {
    nested(
        field,
        &fields
            .iter()
            .flat_map(|&(field, value)| number(field, value))
            .collect::<Vec<_>>(),
    )
}

/// A valid profile with a period of 1 and no samples, followed by more fields. The next string is
/// number 5.
fn with(fields: &[Vec<u8>]) -> Vec<u8> {
    let strings =
        ["", "samples", "count", "cpu", "nanoseconds"].map(|text| nested(6, text.as_bytes()));
    let types = [
        numbers(1, &[(1, 1), (2, 2)]),
        numbers(1, &[(1, 3), (2, 4)]),
        numbers(11, &[(1, 3), (2, 4)]),
    ];
    [
        strings.concat(),
        types.concat(),
        number(12, 1),
        fields.concat(),
    ]
    .concat()
}

/// A location without a mapping, whose lines are all in one function.
fn location(id: i64, function: i64, lines: usize) -> Vec<u8> {
    nested(
        4,
        &[number(1, id), numbers(4, &[(1, function)]).repeat(lines)].concat(),
    )
}

#[track_caller]
fn assert_refused(input: impl Read, cause: &str) {
    let error = Profile::read_pprof(input)
        .map(drop)
        .unwrap_err()
        .to_string();
    assert!(error.contains(cause), "no `{cause}` in: {error}");
}

#[test]
fn another_writers_sparse_ids_and_missing_mappings_and_labels_are_accepted() {
    let input = with(&[
        nested(6, b"f"),
        numbers(5, &[(1, 900), (3, 5)]),
        location(70, 900, 1),
        numbers(2, &[(1, 70), (2, 3), (2, 3)]),
    ]);
    assert_eq!(
        text(
            Format::Folded,
            &Profile::read_pprof(input.as_slice()).unwrap()
        ),
        "[unnamed];f 3\n"
    );
}

#[test]
fn other_kinds_of_file_are_not_pprof() {
    assert_refused(io::empty(), "not a pprof profile: it is empty");
    assert_refused(&b"\x7fELF\x02\x01\x01\0"[..], "not a pprof profile");
    assert_refused(
        number(12, 1).as_slice(),
        "not a pprof profile: it has no string table",
    );
    for format in [Format::Folded, Format::Html, Format::Svg] {
        assert_refused(bytes(format, &typical()).as_slice(), "not a pprof profile");
    }
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let whole = bytes(Format::Pprof, &typical());
    for length in 2..whole.len() {
        assert_refused(&whole[..length], "cut short or corrupt");
    }
}

#[test]
fn a_wrong_checksum_is_refused() {
    let mut file = bytes(Format::Pprof, &typical());
    let checksum = file.len() - 8;
    file[checksum] ^= 1;
    assert_refused(file.as_slice(), "cut short or corrupt");
}

#[test]
fn a_failing_reader_gives_its_own_error() {
    assert_refused(std::fs::File::open("/").unwrap(), "Is a directory");
}

#[test]
fn contradictions_are_named() {
    let huge = numbers(2, &[(2, i64::MAX), (2, i64::MAX)]);
    let marker = [
        nested(6, b"[truncated: x]"),
        numbers(5, &[(1, 1), (2, 5)]),
        location(1, 1, 1),
    ]
    .concat();
    for (fields, cause) in [
        (
            vec![numbers(2, &[(1, 9), (2, 1), (2, 1)])],
            "location 9 is used but not defined",
        ),
        (
            vec![numbers(4, &[(1, 1), (2, 9)])],
            "mapping 9 is used but not defined",
        ),
        (
            vec![location(1, 9, 2)],
            "function 9 is used but not defined",
        ),
        (
            vec![numbers(3, &[(1, 1), (5, 9)])],
            "string 9 is used but not defined",
        ),
        (vec![number(13, -1)], "string -1 is used but not defined"),
        (
            vec![numbers(3, &[(1, 1)]), numbers(3, &[(1, 1)])],
            "mapping 1 is defined twice",
        ),
        (vec![numbers(4, &[])], "a location has no id"),
        (vec![numbers(2, &[(2, 1)])], "a sample has 1 values"),
        (vec![number(10, -5)], "the duration -5 is out of range"),
        (vec![huge.repeat(3)], "its counts overflow"),
        (
            vec![marker, numbers(2, &[(1, 1), (1, 1), (2, 1), (2, 1)])],
            "a stack goes on beyond its truncation marker",
        ),
    ] {
        assert_refused(
            with(&fields).as_slice(),
            &format!("the profile is damaged: {cause}"),
        );
    }
}

#[test]
fn negative_counts_are_refused() {
    assert_refused(
        with(&[numbers(2, &[(2, -1), (2, -1)])]).as_slice(),
        "negative counts",
    );
}

#[test]
fn merged_rates_are_read_as_cpu_time() {
    let input = with(&[numbers(2, &[(2, 1), (2, 1)]), numbers(2, &[(2, 1), (2, 5)])]);
    let profile = Profile::read_pprof(input.as_slice()).unwrap();
    assert_eq!(profile.total_in_words(), "6.00 ns of cpu time");
}

#[test]
fn tiny_messages_cannot_fill_memory() {
    let cause = "the memory for its stacks and frames exceeds the limit of 1024 MiB";
    assert_refused(with(&[nested(2, &[]).repeat(5 << 20)]).as_slice(), cause);
    assert_refused(
        with(&[nested(4, &nested(4, &[]).repeat(1 << 16)).repeat(128)]).as_slice(),
        cause,
    );
}

/// `samples` stacks of `depth` locations, which have `inlined` lines each.
fn deep(samples: usize, depth: usize, inlined: usize) -> Vec<u8> {
    let sample = nested(
        2,
        &[nested(1, &vec![1; depth]), number(2, 1), number(2, 1)].concat(),
    );
    with(&[
        numbers(5, &[(1, 1), (2, 1)]),
        location(1, 1, inlined),
        sample.repeat(samples),
    ])
}

#[test]
fn a_stack_may_have_65536_frames_with_the_inlined_ones() {
    for (depth, inlined) in [(65_536, 1), (256, 256), (1, 65_536)] {
        let profile = Profile::read_pprof(deep(1, depth, inlined).as_slice()).unwrap();
        assert_eq!(text(Format::Folded, &profile).matches(';').count(), 65_536);
    }
    for (depth, inlined) in [(65_537, 1), (257, 256), (1, 65_537), (20_000_000, 1)] {
        assert_refused(
            deep(1, depth, inlined).as_slice(),
            "a stack exceeds the limit of 65536 frames",
        );
    }
}

#[test]
fn inlined_functions_cannot_make_a_small_file_into_vast_stacks() {
    assert_refused(
        deep(1000, 60, 1000).as_slice(),
        "limit of 16 frames for each byte",
    );
    assert_eq!(
        Profile::read_pprof(deep(1000, 200, 12).as_slice())
            .unwrap()
            .total(),
        1000
    );
}

#[test]
fn reading_stops_at_the_size_limit() {
    let cause = "its uncompressed size exceeds the limit of 256 MiB";
    assert_refused(io::repeat(0), cause);

    let mut mebibyte = GzEncoder::new(Vec::new(), Compression::best());
    mebibyte.write_all(&vec![0; 1 << 20]).unwrap();
    assert_refused(mebibyte.finish().unwrap().repeat(20_000).as_slice(), cause);
}

#[test]
fn a_long_name_used_many_times_cannot_fill_memory() {
    let input = with(&[
        nested(6, &vec![b'f'; 1 << 20]),
        numbers(5, &[(1, 1), (2, 5)]),
        location(1, 1, 60_000),
    ]);
    assert_refused(
        input.as_slice(),
        "the text of its frames exceeds the limit of 1024 MiB",
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn changed_bytes_give_an_error_or_a_usable_profile(changes in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut message = uncompressed(&typical());
        for (index, byte) in changes {
            *index.get_mut(&mut message) = byte;
        }
        if let Ok(profile) = Profile::read_pprof(message.as_slice()) {
            profile.hottest(5);
            for format in [Format::Pprof, Format::Folded, Format::Svg, Format::Firefox] {
                bytes(format, &profile);
            }
        }
    }
}
