//! Reading a profile, whose format is told by its content.

use std::io::Read;

use super::input::uncompressed;
use super::json::Dialect;
use super::{cpuprofile, firefox, folded, perf_script, pprof, speedscope};
use crate::{Error, Profile};

/// How some files that cannot be read start, each with what to tell the user.
const OTHER_BINARY_FORMATS: [(&[u8], &str); 8] = [
    (
        b"2ELIFREP",
        "it is perf.data of a big-endian machine; give the text of `perf script`",
    ),
    (
        b"PERFILE2",
        "it is perf.data, which cannot be read while it is compressed; decompress it first",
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
const OTHER_TEXT_FORMATS: [(&str, &str); 5] = [
    ("<!doctypehtml", "an HTML page"),
    ("<html", "an HTML page"),
    ("<?xml", "SVG or other XML"),
    ("<svg", "an SVG image"),
    ("[{\"", "a list in JSON"),
];

impl Profile {
    /// Reads pprof, folded text, the text of `perf script`, or the JSON of V8, of speedscope or of our own,
    /// gzipped or not, within the limits of [`Profile::read_pprof`].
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

    /// The same profile, whose default measure is the one called `sample_type`, if that is given.
    pub fn with_sample_type(mut self, sample_type: Option<&str>) -> Result<Self, Error> {
        let Some(wanted) = sample_type else {
            return Ok(self);
        };
        let Some(id) = self.measure_named(wanted) else {
            let names = Vec::from_iter(self.measures.iter().map(|measure| measure.name.as_str()));
            return Err(Error::NoSampleType {
                wanted: wanted.into(),
                available: crate::printable(&names.join(", ")).into_owned(),
            });
        };
        if id != self.default_measure {
            self.choose_measure(id);
        }
        Ok(self)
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
    let is_object = text
        .trim_start()
        .strip_prefix('{')
        .is_some_and(|rest| rest.trim_start().starts_with('"'));
    let profile = if is_object && text.trim_end().ends_with('}') {
        read_json(&text)?
    } else if perf_script::has_times(&text) {
        perf_script::read_with_times(&text)?
    } else {
        match folded::read(&text) {
            Ok(profile) => profile,
            // This says where it has been cut short.
            Err(_) if is_object => read_json(&text)?,
            Err(_) if other_text_format(&text).is_none() && perf_script::has_frames(&text) => {
                perf_script::read_without_times(&text)?
            }
            Err(error) => return Err(explain(error, &text)),
        }
    };
    profile.with_sample_type(sample_type)
}

fn read_json(text: &str) -> Result<Profile, Error> {
    match Dialect::of(text)? {
        Dialect::CpuProfile => cpuprofile::read(text),
        Dialect::Speedscope => speedscope::read(text),
        Dialect::Firefox => firefox::read(text),
    }
}

/// Replaces a complaint about text that is not folded with what the text is, if that can be told.
/// It is not asked sooner, since the names in folded text can start with `<`, `{` and `[` too.
fn explain(error: Error, text: &str) -> Error {
    if matches!(error, Error::BadLine { .. } | Error::Unreadable(_))
        && let Some(format) = other_text_format(text)
    {
        let problem = format!("it is {format}, and no profile that unspool reads");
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
    let opens_object = |line: &str| line == "{" || line.starts_with("{\"");
    if text.lines().take(10).any(opens_object) {
        return Some("JSON with other text above it");
    }
    None
}
