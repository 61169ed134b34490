//! Telling a profile's format by its content.

use std::io::Read;

use crate::input::uncompressed;
use crate::{Error, Profile, folded, pprof};

const FORMATS: &str = "only pprof and folded text can be read";

const MAGIC: [(&[u8], &str); 7] = [
    (
        b"PERFILE2",
        "it is perf.data; fold it first, as with `perf script | inferno-collapse-perf`",
    ),
    (
        b"\x7fELF",
        "it is a program, not a profile; make one with `unspool record`",
    ),
    (
        b"FLR\0",
        "it is a Java flight recording; convert it to pprof or folded text",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd; decompress it first",
    ),
    (
        b"\xfd7zXZ\0",
        "it is compressed with xz; decompress it first",
    ),
    (
        b"BZh91AY&SY",
        "it is compressed with bzip2; decompress it first",
    ),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
];

impl Profile {
    /// Reads pprof or folded text, gzipped or not, within the limits of [`Profile::read_pprof`].
    ///
    /// `sample_type` picks one of a pprof file's values by name, in place of its default.
    pub fn read(reader: impl Read, sample_type: Option<&str>) -> Result<Self, Error> {
        let bytes = uncompressed(reader)?;
        if bytes.is_empty() {
            return Err(Error::Unreadable("it is empty".into()));
        }
        if let Some((_, problem)) = MAGIC.iter().find(|(magic, _)| bytes.starts_with(magic)) {
            return Err(Error::Unreadable((*problem).into()));
        }
        // pprof always has a zero: the length of its first string.
        if bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none() {
            return pprof::read(&bytes, sample_type).map_err(|error| match error {
                Error::NotPprof(cause) => Error::Unreadable(format!(
                    "it is neither folded text, as it has a zero byte, nor pprof: {cause}"
                )),
                error => error,
            });
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let profile = folded::read(&text).map_err(|error| match (&error, other_format(&text)) {
            (Error::BadLine { .. } | Error::Unreadable(_), Some(format)) => {
                Error::Unreadable(format!("it is {format}; {FORMATS}"))
            }
            _ => error,
        })?;
        match sample_type.filter(|&wanted| wanted != profile.measure().name) {
            Some(wanted) => Err(Error::NoSampleType {
                wanted: wanted.into(),
                available: profile.measure().name.clone(),
            }),
            None => Ok(profile),
        }
    }
}

/// Asked only of text that is not folded, since names start with `<`, `{` and `[` too.
fn other_format(text: &str) -> Option<&'static str> {
    if text
        .lines()
        .take(100)
        .any(|line| line.starts_with('@') && line.ends_with('['))
    {
        return Some("bpftrace's own output, which `stackcollapse-bpftrace.pl` folds");
    }
    let start: String = text
        .chars()
        .filter(|character| !character.is_whitespace())
        .take(16)
        .collect();
    let formats = [
        ("<!doctypehtml", "an HTML page"),
        ("<html", "an HTML page"),
        ("<?xml", "SVG or other XML"),
        ("<svg", "an SVG image"),
        ("{\"", "JSON"),
        ("[{\"", "JSON"),
    ];
    formats
        .into_iter()
        .find(|(prefix, _)| start.to_lowercase().starts_with(prefix))
        .map(|(_, format)| format)
}
