//! What all formats have in common.

use std::io::ErrorKind;
use std::path::Path;

use unspool_profile::Format;

use crate::fixture::{bytes, typical};

const ALL: [Format; 6] = [
    Format::Pprof,
    Format::Folded,
    Format::Html,
    Format::Svg,
    Format::Firefox,
    Format::FirefoxGzip,
];

fn error(path: &str) -> String {
    Format::from_path(Path::new(path)).unwrap_err().to_string()
}

#[test]
fn the_extension_picks_the_format() {
    let formats = [
        "a.pb.gz",
        "out/a.b.folded",
        "a.svg.html",
        "/a.svg",
        "a.json",
        "a.json.gz",
    ]
    .map(|path| Format::from_path(path.as_ref()));
    assert_eq!(formats.map(Result::unwrap), ALL);
}

#[test]
fn an_unknown_extension_is_refused_with_the_known_ones() {
    for path in ["a.txt", "a.gz", "a.pb", "html", "a.html/"] {
        let expected = format!(
            "cannot tell the format of {path} from its name; use .pb.gz, .folded, .html, .svg, .json or .json.gz"
        );
        assert_eq!(error(path), expected);
    }
}

#[test]
fn equal_profiles_give_equal_bytes() {
    for format in ALL {
        assert!(
            bytes(format, &typical()) == bytes(format, &typical()),
            "{format:?}"
        );
    }
}

#[test]
fn a_failure_to_write_the_last_byte_is_reported() {
    for format in ALL {
        let mut space = vec![0; bytes(format, &typical()).len() - 1];
        let error = format
            .write(&typical(), &mut space.as_mut_slice())
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WriteZero, "{format:?}");
    }
}
