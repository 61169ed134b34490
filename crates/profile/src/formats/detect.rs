//! Reading a profile, whose format is told by its content.

use std::io::Read;

use super::input::uncompressed;
use super::{folded, pprof};
use crate::{Error, Profile};

/// How some files that cannot be read start, each with what to tell the user.
const OTHER_BINARY_FORMATS: [(&[u8], &str); 7] = [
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

/// How some kinds of text start, in lower case and without spaces, each with its name.
const OTHER_TEXT_FORMATS: [(&str, &str); 6] = [
    ("<!doctypehtml", "an HTML page"),
    ("<html", "an HTML page"),
    ("<?xml", "SVG or other XML"),
    ("<svg", "an SVG image"),
    ("{\"", "JSON"),
    ("[{\"", "JSON"),
];

impl Profile {
    /// Reads pprof or folded text, gzipped or not, within the limits of [`Profile::read_pprof`].
    ///
    /// `sample_type` names the measure that is to be the default, in place of the file's choice.
    pub fn read(reader: impl Read, sample_type: Option<&str>) -> Result<Self, Error> {
        let bytes = uncompressed(reader)?;
        if bytes.is_empty() {
            return Err(Error::Unreadable("it is empty".into()));
        }
        for (magic, problem) in OTHER_BINARY_FORMATS {
            if bytes.starts_with(magic) {
                return Err(Error::Unreadable(problem.into()));
            }
        }
        // pprof always has a zero byte: the length of its first string. Text has none, unless it is
        // UTF-16, which starts with a byte order mark.
        if bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none() {
            read_binary(&bytes, sample_type)
        } else {
            read_text(&bytes, sample_type)
        }
    }

    /// Reads a profile in pprof's format, gzipped or not, with all its measures and labels.
    ///
    /// What [`Format::Pprof`](crate::Format::Pprof) wrote comes back whole, except for its sources,
    /// and samples keep their order. Stacks, threads and sets of labels are numbered in the order
    /// that samples first use them, and languages are [inferred](crate::Frame::infer_code).
    ///
    /// Input is refused if it exceeds 256 MiB uncompressed, or if its tables, or its frames' names
    /// and paths, would take more than 1 GiB, or if a stack has more than 65,536 frames.
    pub fn read_pprof(reader: impl Read) -> Result<Self, Error> {
        pprof::read(&uncompressed(reader)?, None)
    }
}

fn read_binary(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, Error> {
    match pprof::read(bytes, sample_type) {
        Err(Error::NotPprof(cause)) => Err(Error::Unreadable(format!(
            "it is neither folded text, as it has a zero byte, nor pprof: {cause}"
        ))),
        outcome => outcome,
    }
}

fn read_text(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, Error> {
    // This follows a byte order mark, if there is one.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let profile = folded::read(&text).map_err(|error| explain(error, &text))?;
    if let Some(wanted) = sample_type
        && profile.measure_named(wanted).is_none()
    {
        return Err(Error::NoSampleType {
            wanted: wanted.into(),
            available: profile.measure().name.clone(),
        });
    }
    Ok(profile)
}

/// Replaces a complaint about text that is not folded with what the text is, if that can be told.
/// It is not asked sooner, since the names in folded text can start with `<`, `{` and `[` too.
fn explain(error: Error, text: &str) -> Error {
    if matches!(error, Error::BadLine { .. } | Error::Unreadable(_))
        && let Some(format) = other_text_format(text)
    {
        let problem = format!("it is {format}; only pprof and folded text can be read");
        return Error::Unreadable(problem);
    }
    error
}

fn other_text_format(text: &str) -> Option<&'static str> {
    let opens_bpftrace_map = |line: &str| line.starts_with('@') && line.ends_with('[');
    if text.lines().take(100).any(opens_bpftrace_map) {
        return Some("bpftrace's own output, which `stackcollapse-bpftrace.pl` folds");
    }
    let visible = text.chars().filter(|character| !character.is_whitespace());
    let start = String::from_iter(visible.take(16)).to_lowercase();
    for (prefix, format) in OTHER_TEXT_FORMATS {
        if start.starts_with(prefix) {
            return Some(format);
        }
    }
    None
}
