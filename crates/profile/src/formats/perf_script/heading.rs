//! The line that starts a sample.

use super::frame::FrameLine;
use super::words::{split_at_address, split_first_word, split_last_word};

/// A period is padded to this, and a thread's id to less.
const PERIOD_WIDTH: usize = 10;
/// What the field `misc` is made of.
const MISC_LETTERS: &str = "KUHGgMESp";

/// What perf has not printed is empty or zero.
#[derive(Default)]
pub(super) struct Heading<'a> {
    pub(super) thread: &'a str,
    /// perf prints only the tid, unless it is asked for both.
    pub(super) pid: Option<u32>,
    pub(super) tid: u32,
    pub(super) microseconds: Option<u64>,
    pub(super) period: Option<u64>,
    pub(super) event: &'a str,
    /// Without a call chain, the one frame follows on the same line.
    pub(super) frame: Option<FrameLine<'a>>,
}

impl<'a> Heading<'a> {
    /// A thread's name may hold anything, so the line is read outwards from its time.
    pub(super) fn with_time(line: &'a str) -> Option<Self> {
        // A name has at most 15 bytes, so few colons can come before the time's.
        let mut colons = line.match_indices(':').take(18);
        colons.find_map(|(at, _)| Self::around_time(&line[..at], &line[at + 1..]))
    }

    fn around_time(before: &'a str, after: &'a str) -> Option<Self> {
        let (task, time) = split_last_word(before);
        let microseconds = microseconds(time)?;
        let mut heading = Self::of_task(task);
        heading.microseconds = Some(microseconds);

        let (mut fields, frame) = split_at_address(after).unwrap_or((after, ""));
        let (word, rest) = split_first_word(fields);
        if let Ok(period) = word.parse() {
            heading.period = Some(period);
            fields = rest;
        }
        let (word, rest) = split_first_word(fields);
        if let Some(event) = word.strip_suffix(':') {
            heading.event = event;
            fields = rest;
        }
        heading.frame = FrameLine::parse(if frame.is_empty() { fields } else { frame });
        // A tracepoint's fields can look like an address and a function, but have no file.
        if !fields.trim().is_empty() {
            heading.frame.take_if(|frame| frame.path.is_empty());
        }
        Some(heading)
    }

    /// Any line can be read so, since a thread's name is all that it needs.
    pub(super) fn without_time(line: &'a str) -> Self {
        let (mut fields, frame) = split_at_address(line).unwrap_or((line, ""));
        let mut event = "";
        if let Some(end) = end_of_event(fields) {
            (fields, event) = split_last_word(&fields[..end]);
        }
        let (task, word) = split_last_word(fields);
        let width = fields.trim_end().len() - task.trim_end().len();
        let period = word.parse().ok().filter(|_| width >= PERIOD_WIDTH);
        Self {
            period,
            event,
            frame: FrameLine::parse(frame),
            ..Self::of_task(if period.is_some() { task } else { fields })
        }
    }

    /// From the fields `comm`, `pid`, `tid`, `cpu`, `misc` and `tod`, which are taken off from the end.
    fn of_task(mut fields: &'a str) -> Self {
        let (before, clock) = split_last_word(fields);
        let (before, date) = split_last_word(before);
        if clock.matches(':').count() == 2 && date.matches('-').count() == 2 {
            fields = before;
        }
        let (before, misc) = split_last_word(fields);
        let (_, previous) = split_last_word(before);
        if misc.chars().all(|letter| MISC_LETTERS.contains(letter)) && is_of_task(previous) {
            fields = before;
        }
        let (before, word) = split_last_word(fields);
        if is_cpu(word) {
            fields = before;
        }
        let mut heading = Self::default();
        let (before, word) = split_last_word(fields);
        if let Some((pid, tid)) = ids(word) {
            (heading.pid, heading.tid) = (pid, tid);
            fields = before;
        }
        heading.thread = fields.trim();
        heading
    }
}

/// perf prints six decimal places, or with `--ns` nine.
fn microseconds(time: &str) -> Option<u64> {
    let (seconds, fraction) = time.split_once('.')?;
    let fraction = match fraction.len() {
        6 => fraction.parse::<u64>().ok()?,
        9 => fraction.parse::<u64>().ok()? / 1000,
        _ => return None,
    };
    let whole = seconds.parse::<u64>().ok()?.checked_mul(1_000_000)?;
    whole.checked_add(fraction)
}

/// `PID/TID` or `TID`. A task that has all but exited has the id -1.
fn ids(word: &str) -> Option<(Option<u32>, u32)> {
    let id = |text: &str| Some(text.parse::<i32>().ok()?.max(0).cast_unsigned());
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(id(pid)?), id(tid)?)),
        None => Some((None, id(word)?)),
    }
}

fn is_cpu(word: &str) -> bool {
    let inside = word.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    inside.is_some_and(|number| number.parse::<i32>().is_ok())
}

fn is_of_task(word: &str) -> bool {
    is_cpu(word) || ids(word).is_some()
}

/// The place of the colon that ends the event's name. A thread's name can have such a colon too, and so
/// can a tracepoint's fields, but only the event follows a number or ends the line.
fn end_of_event(fields: &str) -> Option<usize> {
    for (at, _) in fields.match_indices(": ").take(16) {
        let (before, _) = split_last_word(&fields[..at]);
        let (_, previous) = split_last_word(before);
        if is_of_task(previous) || previous.parse::<u64>().is_ok() {
            return Some(at);
        }
    }
    fields.trim_end().strip_suffix(':').map(str::len)
}
