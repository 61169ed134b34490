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
    text(
        Format::Folded,
        &Profile::read(input.as_ref(), None).unwrap(),
    )
}

fn error(input: impl Read) -> String {
    Profile::read(input, None)
        .map(drop)
        .unwrap_err()
        .to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn our_own_text_comes_back_with_its_kinds() {
    let own = text(Format::Folded, &typical())
        + "x;[kernel.kallsyms]+0x40_[k] 1\nx;run_[j];get_[i];f+0x01 2\ny 4\n";
    assert_eq!(rewritten(&own), own);
    let profile = Profile::read(own.as_bytes(), None).unwrap();
    assert!(
        profile
            .stacks
            .iter()
            .any(|stack| stack.truncated.as_deref() == Some("no rule"))
    );
    assert!(
        profile
            .hottest(9)
            .iter()
            .any(|hot| hot.kernel && hot.name == "vfs_read")
    );
    assert_eq!(profile.hottest(1)[0].name, "<u8 as Read>::next");
}

#[test]
fn the_way_that_text_was_saved_changes_nothing() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(to_bytes)
            .collect()
    };
    let inputs: [Vec<u8>; _] = [
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace("my", "\u{feff}my").into(),
        format!(
            "\n# made on day 3\n#---\n{}",
            CLEAN.replace('\n', "  \n \t\n")
        )
        .into(),
        CLEAN.trim_end().into(),
        CLEAN.replace(" 3", "\t3").replace(" 5", "   5.0").into(),
        (CLEAN.replace(" 5", " 1") + "my app; main; operator new; 4").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for input in inputs {
        assert_eq!(
            [rewritten(&input), rewritten(gzip(&input))],
            [CLEAN; 2],
            "{input:?}"
        );
    }
}

#[test]
fn a_first_field_with_a_count_of_its_own_is_a_function_too() {
    let hottest = Profile::read(&b"main 5\nmain;f 3\n"[..], None)
        .unwrap()
        .hottest(1);
    assert_eq!(
        (
            &*hottest[0].name,
            hottest[0].self_count,
            hottest[0].total_count
        ),
        ("main", 5, 8)
    );
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    for (line, problem) in [
        ("a;b", "expected `root;...;leaf COUNT`, found `a;b`"),
        (
            "a b\x1b",
            r"expected `root;...;leaf COUNT`, found `a b\u{1b}`",
        ),
        ("7", "expected `root;...;leaf COUNT`, found `7`"),
        ("a -1", "the count `-1` is negative"),
        (
            "a 1,5",
            "the count `1,5` has a comma; write it in plain digits, with a point before any fraction",
        ),
        (
            "a\t1 234",
            "the count `1 234` has a space; write it in plain digits",
        ),
        (
            "a 1 034",
            "the count `1 034` has a space; write it in plain digits",
        ),
        ("a 1x", "the count `1x` is not a number"),
        (
            "a 1.000",
            "the count `1.000` could be a fraction or 1000; write `1.0000` or `1000`",
        ),
        (
            "a 99999999999999999999",
            "the count `99999999999999999999` is too large",
        ),
        (
            "a 18446744073709551615",
            "the sum of the counts is too large",
        ),
    ] {
        assert_eq!(
            error(format!("a 1\r\n\r\n{line}\r\n").as_bytes()),
            format!("line 3: {problem}")
        );
    }
}

#[test]
fn formats_are_told_by_content() {
    assert_eq!(
        Profile::read(&bytes(Format::Pprof, &typical())[..], None).unwrap(),
        typical()
    );
    assert_eq!(
        Profile::read(&uncompressed(&typical())[..], None).unwrap(),
        typical()
    );
    for (input, cause) in [
        (bytes(Format::Html, &typical()), "an HTML page"),
        (bytes(Format::Svg, &typical()), "SVG"),
        (br#"{"name": "a package"}"#.into(), "JSON"),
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
    assert!(
        error(&gzip(&b"a;b 1\n".repeat(1 << 18)).repeat(9999)[..]).contains("limit of 256 MiB")
    );
    let inlined = ";_[i]".repeat(60_000);
    let lines: String = (0..80)
        .map(|function| format!("t;f{function}{inlined} 1\n"))
        .collect();
    assert!(error(lines.as_bytes()).contains("limit of 1024 MiB"));
}

#[test]
fn a_stack_may_have_65536_frames() {
    for frame in [";f", ";f_[i]"] {
        let stack = |depth| format!("a;b 1\nt{} 1\n", frame.repeat(depth));
        assert_eq!(
            Profile::read(stack(65_536).as_bytes(), None)
                .unwrap()
                .total(),
            2
        );
        let error = error(stack(65_537).as_bytes());
        assert!(
            error.starts_with("line 2: ") && error.contains("limit of 65536 frames"),
            "{error}"
        );
    }
}

#[test]
fn titles_banners_and_totals_change_nothing() {
    for above in [
        "Profile 29 Dec 2026",
        "#captured 2026",
        "My flame graph",
        "Attaching 1 probe...\n\n",
        "CPU profile of run 3\n=====",
        "Samples: 8",
        "Checkout service 7\n",
        "Taken on 2026-12-29",
        "Tuesday 2026-12-29 14",
        "Version 1.5 of the shop; second try",
        "Total 8",
    ] {
        assert_eq!(rewritten(format!("{above}\n{CLEAN}")), CLEAN, "{above}");
    }
    for below in [
        "Total 8",
        "TOTAL\t8",
        "total samples 8",
        "Total: 9",
        "Sum 8",
        "-----\nDone.",
        "Exported 29 Dec 2026",
    ] {
        assert_eq!(rewritten(format!("{CLEAN}{below}\n")), CLEAN, "{below}");
    }
    let joined = format!("Attaching 2 probes...\n{CLEAN}Total 8\n").repeat(2);
    assert_eq!(rewritten(joined), rewritten(CLEAN.repeat(2)));
}

#[test]
fn a_line_that_could_be_a_title_or_a_stack_gets_a_message_with_the_fix() {
    for (text, line, stack) in [
        ("Web Content 5\nt;f 30\n", 1, "Web Content; 5"),
        ("Budget 2026\nt;f 30\n", 1, "Budget; 2026"),
        ("nginx 1.24\nt;f 30\n", 1, "nginx; 1.24"),
        ("t;f 30\nElapsed 30.5\n", 2, "Elapsed; 30.5"),
        ("t;f 30\nTotal 29\n", 2, "Total; 29"),
        ("t;f 30\nGesamt 30\n", 2, "Gesamt; 30"),
    ] {
        let error = error(text.as_bytes());
        assert!(
            error.starts_with(&format!("line {line}: "))
                && error.contains(&format!("write `{stack}`")),
            "{error}"
        );
        let mended = text.replace(&stack.replace(';', ""), stack);
        assert!(rewritten(&mended).contains(stack), "{mended}");
    }
}

#[test]
fn stacks_with_one_field_are_kept_and_those_with_no_count_are_refused() {
    for text in [
        "Xorg 5\nt;f 3\nzsh 8\n",
        "Web Content 5\nWeb Content;f 3\n",
        "#1 5\n#1;f 3\n",
        "a;f 3\nsum 3\n",
        "f(int, char) 2\nt;f 3\n",
        "total 3\ntotal;f 3\n",
    ] {
        assert_eq!(rewritten(text), text);
    }
    assert_eq!(
        rewritten("a;f 1\nmy pool 2\nt;f 3\n"),
        "a;f 1\nmy pool; 2\nt;f 3\n"
    );
    for (text, line) in [
        ("t;g\nt;f 3\n", 1),
        ("t;f 3\nt;g", 2),
        ("t;f 3\nt", 2),
        ("t;f 3\noops\nt;g 1\n", 2),
    ] {
        assert!(
            error(text.as_bytes()).starts_with(&format!("line {line}: expected")),
            "{text}"
        );
    }
}

#[test]
fn fractions_are_kept_exactly() {
    for (text, expected, total) in [
        (
            "t;f 1.5\nt;g 0.25\nt;f 2\n",
            "t;f 3.5\nt;g 0.25\n",
            "3.75 samples",
        ),
        (
            "t;f 0.000004\nt;g 0.30000000000000004\n",
            "t;f 0.000004\nt;g 0.3\n",
            "0.300004 samples",
        ),
        (
            "t;f 1.125\nt;g 12.000\n",
            "t;f 1.1250\nt;g 12\n",
            "13.125 samples",
        ),
        (
            "t;f 1.23457e+06\nt;g 3.00\n",
            "t;f 1234570\nt;g 3\n",
            "1,234,573 samples",
        ),
    ] {
        let profile = Profile::read(text.as_bytes(), None).unwrap();
        assert_eq!(profile.total_in_words(), total);
        assert_eq!(
            [
                rewritten(text),
                rewritten(expected),
                rewritten(bytes(Format::Pprof, &profile))
            ],
            [expected; 3]
        );
    }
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
