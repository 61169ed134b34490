//! Tells what each line of the text is.

use super::frame::FrameLine;
use super::heading::Heading;
use super::samples::Samples;
use super::words::{is_in_call_chain, split_at_address};
use crate::formats::input::lines;
use crate::{Error, Profile};

/// The first sample comes within so many lines that are neither comments nor empty.
const MOST_LINES_ON_TOP: usize = 20;
/// What `--show-task-events` and its like print of the records that are not samples.
const OTHER_RECORD: &str = "PERF_RECORD_";

/// A thread's name can start with `#` too.
fn is_comment(line: &str) -> bool {
    line.starts_with('#') && Heading::with_time(line).is_none()
}

fn lines_on_top(text: &str) -> impl Iterator<Item = &str> {
    let all = lines(text).map(|(_, line)| line);
    all.filter(|line| !line.trim().is_empty() && !is_comment(line))
        .take(MOST_LINES_ON_TOP)
}

/// Whether it is perf's text with the field `time`, which no other format resembles.
pub(crate) fn has_times(text: &str) -> bool {
    lines_on_top(text).any(|line| Heading::with_time(line).is_some())
}

/// Whether it has frames as perf prints them. Folded text in columns can pass for that.
pub(crate) fn has_frames(text: &str) -> bool {
    lines_on_top(text).any(|line| match split_at_address(line) {
        _ if is_in_call_chain(line) => true,
        Some((_, frame)) => !line.contains(';') && frame.split_whitespace().count() > 1,
        None => false,
    })
}

pub(crate) fn read_with_times(text: &str) -> Result<Profile, Error> {
    let mut samples = Samples::default();
    for (number, line) in lines(text) {
        if line.trim().is_empty() || is_comment(line) {
            continue;
        }
        if line.contains(OTHER_RECORD) {
            samples.skip_record(line)?;
        } else if let Some(heading) = Heading::with_time(line) {
            samples.start(heading)?;
        } else if !samples.is_open() {
            // A title, or the rest of another record.
        } else if let Some(frame) = FrameLine::parse(line) {
            samples.add_frame(frame)?;
        } else if line.starts_with([' ', '\t']) {
            samples.add_source(line);
        } else {
            return Err(bad_line(number));
        }
    }
    samples.finish()
}

/// Any words can be a heading here, so the layout must be perf's own: the frames of a call chain
/// indented, and an empty line after the last.
pub(crate) fn read_without_times(text: &str) -> Result<Profile, Error> {
    let mut samples = Samples::default();
    let mut has_begun = false;
    for (number, line) in lines(text) {
        let has_address = split_at_address(line).is_some();
        if is_comment(line) {
            continue;
        }
        if line.contains(OTHER_RECORD) {
            samples.skip_record(line)?;
        } else if is_in_call_chain(line) {
            if !samples.is_open() {
                samples.start(Heading::default())?;
            }
            samples.add_frame(FrameLine::parse(line).ok_or_else(|| bad_line(number))?)?;
        } else if !has_begun {
            // Up to the first frame, what was taken for a heading has turned out to be a title.
            samples = Samples::default();
            if !line.trim().is_empty() {
                samples.start(Heading::without_time(line))?;
            }
        } else if line.trim().is_empty() {
            samples.end()?;
        } else if has_address || !samples.is_open() {
            samples.start(Heading::without_time(line))?;
        } else if line.starts_with("  ") && !line.starts_with("   ") {
            samples.add_source(line);
        } else {
            return Err(bad_line(number));
        }
        has_begun |= has_address;
    }
    samples.finish()
}

fn bad_line(number: usize) -> Error {
    Error::BadLine {
        number,
        problem: "it is neither a sample of `perf script` nor one of its frames".into(),
    }
}
