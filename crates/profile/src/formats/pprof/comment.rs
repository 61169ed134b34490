//! The facts that pprof has no field for, carried in its comments.

use std::fmt;

use crate::Intervals;

/// A comment that unspool writes. Each stands for the field of the model that it is named after.
pub(super) enum Comment<'a> {
    Title(&'a str),
    TitleIsSafe,
    Lost(u64),
    RanToEnd(bool),
    Failure(&'a str),
    /// The name of a label that belongs to a sample's thread or process.
    ThreadLabel(&'a str),
    /// As [`super::timeline`] encodes it.
    Timeline(&'a str),
    Intervals(Intervals),
    /// As [`super::history`] encodes it.
    HeapHistory(&'a str),
    Caveat(&'a str),
    /// `path` is the mapping's, by which the reader checks that `mapping_id` still means it.
    CodeHash {
        mapping_id: u64,
        hash: u64,
        path: &'a str,
    },
    /// `ranges` is as [`super::functions`] encodes it. The path serves as in `CodeHash`.
    Functions {
        mapping_id: u64,
        ranges: &'a str,
        path: &'a str,
    },
}

const TITLE: &str = "title: ";
const LOST: &str = "lost samples: ";
const CAVEAT: &str = "caveat: ";
const FAILURE: &str = "failure: ";
/// pprof leaves comments that start with `#` out of its reports' headers.
const CODE_HASH: &str = "#code hash: ";
const FUNCTIONS: &str = "#functions: ";
const TITLE_IS_SAFE: &str = "#title is safe to send";
const RAN_TO_END: &str = "#ran to its end: ";
const THREAD_LABEL: &str = "#thread label: ";
const HEAP_HISTORY: &str = "#heap history: ";
const TIMELINE: &str = "#timeline: ";
const INTERVALS: &str = "#intervals: ";

impl<'a> Comment<'a> {
    /// `None` for any other text: comments are free-form, and anyone may add one.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        if let Some(title) = text.strip_prefix(TITLE) {
            return Some(Self::Title(title));
        }
        if text == TITLE_IS_SAFE {
            return Some(Self::TitleIsSafe);
        }
        if let Some(lost) = text.strip_prefix(LOST) {
            return lost.parse().ok().map(Self::Lost);
        }
        if let Some(answer) = text.strip_prefix(RAN_TO_END) {
            return answer.parse().ok().map(Self::RanToEnd);
        }
        if let Some(failure) = text.strip_prefix(FAILURE) {
            return Some(Self::Failure(failure));
        }
        if let Some(name) = text.strip_prefix(THREAD_LABEL) {
            return Some(Self::ThreadLabel(name));
        }
        if let Some(timeline) = text.strip_prefix(TIMELINE) {
            return Some(Self::Timeline(timeline));
        }
        if let Some(rest) = text.strip_prefix(INTERVALS) {
            let mut numbers = rest.split(' ').map(|number| number.parse().ok());
            return Some(Self::Intervals(Intervals {
                length: numbers.next()?.filter(|&length| length > 0)?,
                edge: numbers.next()??,
                end: numbers.next()??,
            }));
        }
        if let Some(history) = text.strip_prefix(HEAP_HISTORY) {
            return Some(Self::HeapHistory(history));
        }
        if let Some(caveat) = text.strip_prefix(CAVEAT) {
            return Some(Self::Caveat(caveat));
        }
        if let Some(rest) = text.strip_prefix(FUNCTIONS) {
            let (mapping_id, rest) = rest.split_once(' ')?;
            let (ranges, path) = rest.split_once(' ')?;
            return Some(Self::Functions {
                mapping_id: mapping_id.parse().ok()?,
                ranges,
                path,
            });
        }
        let mut fields = text.strip_prefix(CODE_HASH)?.splitn(3, ' ');
        Some(Self::CodeHash {
            mapping_id: fields.next()?.parse().ok()?,
            hash: u64::from_str_radix(fields.next()?, 16).ok()?,
            path: fields.next()?,
        })
    }
}

impl fmt::Display for Comment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Title(title) => write!(f, "{TITLE}{title}"),
            Self::TitleIsSafe => f.write_str(TITLE_IS_SAFE),
            Self::Lost(lost) => write!(f, "{LOST}{lost}"),
            Self::RanToEnd(answer) => write!(f, "{RAN_TO_END}{answer}"),
            Self::Failure(failure) => write!(f, "{FAILURE}{failure}"),
            Self::ThreadLabel(name) => write!(f, "{THREAD_LABEL}{name}"),
            Self::Timeline(timeline) => write!(f, "{TIMELINE}{timeline}"),
            Self::Intervals(Intervals { length, edge, end }) => {
                write!(f, "{INTERVALS}{length} {edge} {end}")
            }
            Self::HeapHistory(history) => write!(f, "{HEAP_HISTORY}{history}"),
            Self::Caveat(caveat) => write!(f, "{CAVEAT}{caveat}"),
            Self::CodeHash {
                mapping_id,
                hash,
                path,
            } => write!(f, "{CODE_HASH}{mapping_id} {hash:016x} {path}"),
            Self::Functions {
                mapping_id,
                ranges,
                path,
            } => write!(f, "{FUNCTIONS}{mapping_id} {ranges} {path}"),
        }
    }
}
