//! Describes a stack from root to leaf, with `;` between frames.
//!
//! | Text | Stands for |
//! | --- | --- |
//! | `*` | any text within a name |
//! | `name{N}`, `name{M,N}` | a frame that repeats |
//! | `...` | any run of frames |
//! | `START`, `THREAD` | glibc's roots of a process and of a thread |
//!
//! Kernel frames may follow the leaf.

use std::ops::RangeInclusive;

struct Run {
    name: String,
    times: RangeInclusive<usize>,
}

pub(super) struct Pattern(Vec<Run>);

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let text = text
            .replace("START", "_start;*libc*{2}")
            .replace("THREAD", "*clone*;start_thread");
        let text = format!("{text};*_[k]{{0,999}}").replace("...", "*{0,9999}");
        let run = |text: &str| {
            let (name, times) = text
                .strip_suffix('}')
                .and_then(|text| text.split_once('{'))
                .unwrap_or((text, "1"));
            let (least, most) = times.split_once(',').unwrap_or((times, times));
            Run {
                name: name.into(),
                times: least.parse().unwrap()..=most.parse().unwrap(),
            }
        };
        Self(text.split(';').map(run).collect())
    }

    pub(super) fn matches(&self, frames: &[String]) -> bool {
        match_from_leaf(&self.0, frames, false)
    }

    /// Whether `frames` are what is left of a matching stack when its root end is cut off.
    pub(super) fn ends_with(&self, frames: &[String]) -> bool {
        match_from_leaf(&self.0, frames, true)
    }

    /// The last user frame that it spells out in full.
    pub(super) fn landmark(&self) -> Option<&str> {
        self.0
            .iter()
            .map(|run| &run.name[..])
            .rfind(|name| !name.contains(['*', '[']))
    }
}

fn match_from_leaf(runs: &[Run], frames: &[String], may_be_cut: bool) -> bool {
    let Some((run, earlier)) = runs.split_last() else {
        return frames.is_empty();
    };
    let fitting = frames
        .iter()
        .rev()
        .take(*run.times.end())
        .take_while(|frame| fits(&run.name, frame))
        .count();
    may_be_cut && fitting == frames.len()
        || (*run.times.start()..=fitting)
            .any(|taken| match_from_leaf(earlier, &frames[..frames.len() - taken], may_be_cut))
}

/// Whether `name` is `glob` with any text for each `*`.
pub(super) fn fits(glob: &str, name: &str) -> bool {
    let Some((head, tail)) = glob.split_once('*') else {
        return glob == name;
    };
    let Some(rest) = name.strip_prefix(head) else {
        return false;
    };
    tail.is_empty()
        || rest
            .char_indices()
            .any(|(skipped, _)| fits(tail, &rest[skipped..]))
}
