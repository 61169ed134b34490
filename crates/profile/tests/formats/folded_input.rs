//! Folded text as people have it, and telling formats apart.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_profile::{Format, Profile};

use crate::fixture::{bytes, text, typical};
use crate::round_trip::uncompressed;

const CLEAN: &str = "my app;größe(int, 名前) 3\nmy app;main;operator new 5\n";

fn rewritten(input: impl AsRef<[u8]>) -> String {
    text(Format::Folded, &Profile::read(input.as_ref(), None).unwrap())
}

fn error(input: impl Read) -> String {
    Profile::read(input, None).map(drop).unwrap_err().to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn our_own_text_comes_back_with_its_kinds() {
    let own = text(Format::Folded, &typical()) + "x;[kernel.kallsyms]+0x40_[k] 1\nx;run_[j];get_[i];f+0x01 2\ny 4\n";
    assert_eq!(rewritten(&own), own);
    let profile = Profile::read(own.as_bytes(), None).unwrap();
    assert!(profile.stacks.iter().any(|stack| stack.truncated.as_deref() == Some("no rule")));
    assert!(profile.hottest(9).iter().any(|hot| hot.kernel && hot.name == "vfs_read"));
    assert_eq!(profile.hottest(1)[0].name, "<u8 as Read>::next");
}

#[test]
fn the_way_that_text_was_saved_changes_nothing() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(to_bytes).collect();
    let inputs: [Vec<u8>; _] = [
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace("my", "\u{feff}my").into(),
        format!("\n# made on day 3\n#---\n{}", CLEAN.replace('\n', "  \n \t\n")).into(),
        CLEAN.trim_end().into(),
        CLEAN.replace(" 3", "\t3").replace(" 5", "   5.0").into(),
        (CLEAN.replace(" 5", " 1") + "my app; main; operator new; 4").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for input in inputs {
        assert_eq!([rewritten(&input), rewritten(gzip(&input))], [CLEAN; 2], "{input:?}");
    }
}

#[test]
fn a_first_field_with_a_count_of_its_own_is_a_function_too() {
    let hottest = Profile::read(&b"main 5\nmain;f 3\n"[..], None).unwrap().hottest(1);
    assert_eq!((&*hottest[0].name, hottest[0].self_count, hottest[0].total_count), ("main", 5, 8));
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    for (line, problem) in [
        ("a;b", "expected `root;...;leaf COUNT`, found `a;b`"),
        ("a b\x1b", r"expected `root;...;leaf COUNT`, found `a b\u{1b}`"),
        ("7", "expected `root;...;leaf COUNT`, found `7`"),
        ("a -1", "the count `-1` is negative"),
        ("a 1.5", "the count `1.5` is not a whole number in plain digits"),
        ("a 1.000", "the count `1.000` is not a whole number in plain digits"),
        ("a 99999999999999999999", "the count `99999999999999999999` is too large"),
        ("a 18446744073709551615", "the sum of the counts is too large"),
    ] {
        assert_eq!(error(format!("a 1\r\n\r\n{line}\r\n").as_bytes()), format!("line 3: {problem}"));
    }
}

#[test]
fn formats_are_told_by_content() {
    assert_eq!(Profile::read(&bytes(Format::Pprof, &typical())[..], None).unwrap(), typical());
    assert_eq!(Profile::read(&uncompressed(&typical())[..], None).unwrap(), typical());
    for (input, cause) in [
        (bytes(Format::Html, &typical()), "an HTML page"),
        (bytes(Format::Svg, &typical()), "SVG"),
        (bytes(Format::FirefoxGzip, &typical()), "JSON"),
        (b"PERFILE2h\0\0\0".into(), "perf.data"),
        (b"a\0b\0".into(), "neither folded text"),
        (b"a;b 1 2\na;c 0 4\n".into(), "two counts"),
        (b"\n# nothing\n".into(), "no stacks"),
        (Vec::new(), "empty"),
    ] {
        assert!(error(&input[..]).contains(cause), "{}", error(&input[..]));
    }
}

#[test]
fn endless_and_expanding_text_is_refused_at_a_limit() {
    assert!(error(io::repeat(b'\n')).contains("limit of 256 MiB"));
    assert!(error(&gzip(&b"a;b 1\n".repeat(1 << 18)).repeat(9999)[..]).contains("limit of 256 MiB"));
    assert!(error(format!("t;f{} 1", ";_[i]".repeat(5 << 20)).as_bytes()).contains("limit of 1024 MiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn any_text_gives_an_error_or_a_usable_profile(input in r"((;|é|#| |f|\+0x1|_\[[ikj]\]|\[truncated: x\]){1,8} [0-9]\n){1,4}") {
        if let Ok(profile) = Profile::read(input.as_bytes(), None) {
            profile.hottest(5);
            for format in [Format::Pprof, Format::Folded, Format::Svg, Format::Firefox] {
                bytes(format, &profile);
            }
            if profile.total() > 0 {
                let again = Profile::read(bytes(Format::Folded, &profile).as_slice(), None).unwrap();
                prop_assert_eq!(again.total(), profile.total());
            }
        }
    }
}
