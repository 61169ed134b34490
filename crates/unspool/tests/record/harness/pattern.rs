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

/// Adjacent frames whose names all fit one glob.
struct Run {
    glob: String,
    times: RangeInclusive<usize>,
}

impl Run {
    fn parse(text: &str) -> Self {
        let repeated = text.strip_suffix('}').and_then(|text| text.split_once('{'));
        let (glob, times) = repeated.unwrap_or((text, "1"));
        let (least, most) = times.split_once(',').unwrap_or((times, times));
        Self {
            glob: glob.into(),
            times: least.parse().unwrap()..=most.parse().unwrap(),
        }
    }
}

/// Whether the frames must begin where the pattern does.
#[derive(Clone, Copy, PartialEq)]
enum Root {
    Required,
    MayBeCutOff,
}

pub(super) struct Pattern(Vec<Run>);

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let text = format!("{text};*_[k]{{0,999}}")
            .replace("START", "_start;*libc*{2}")
            .replace("THREAD", "*clone*;start_thread")
            .replace("...", "*{0,9999}");
        Self(text.split(';').map(Run::parse).collect())
    }

    pub(super) fn matches(&self, frames: &[String]) -> bool {
        match_from_leaf(&self.0, frames, Root::Required)
    }

    /// Whether `frames` are what is left of a matching stack when its root end is cut off.
    pub(super) fn ends_with(&self, frames: &[String]) -> bool {
        match_from_leaf(&self.0, frames, Root::MayBeCutOff)
    }

    /// The innermost user frame whose name it spells out in full.
    pub(super) fn innermost_name(&self) -> Option<&str> {
        let mut globs = self.0.iter().map(|run| run.glob.as_str());
        globs.rfind(|glob| !glob.contains(['*', '[']))
    }
}

fn match_from_leaf(runs: &[Run], frames: &[String], root: Root) -> bool {
    let Some((run, outer_runs)) = runs.split_last() else {
        return frames.is_empty();
    };
    let candidates = frames.iter().rev().take(*run.times.end());
    let fitting = candidates.take_while(|name| fits(&run.glob, name)).count();
    if root == Root::MayBeCutOff && fitting == frames.len() {
        return true;
    }
    (*run.times.start()..=fitting)
        .any(|taken| match_from_leaf(outer_runs, &frames[..frames.len() - taken], root))
}

/// Whether `name` is `glob` with any text for each `*`.
pub(super) fn fits(glob: &str, name: &str) -> bool {
    let Some((head, tail)) = glob.split_once('*') else {
        return glob == name;
    };
    let Some(rest) = name.strip_prefix(head) else {
        return false;
    };
    let mut starts = rest.char_indices().map(|(start, _)| start);
    tail.is_empty() || starts.any(|start| fits(tail, &rest[start..]))
}

#[test]
fn a_pattern_refuses_a_stack_with_a_frame_too_many_or_too_few() {
    let pattern = Pattern::new("main;de*{2};bottom");
    let frames = |stack: &str| Vec::from_iter(stack.split(';').map(String::from));
    assert!(pattern.matches(&frames("main;descend;descend;bottom;page_fault_[k]")));
    for wrong in [
        "main;descend;bottom",
        "main;descend;descend;descend;bottom",
        "main;descend;descend;bottom;leaf",
        "descend;descend;bottom",
    ] {
        assert!(!pattern.matches(&frames(wrong)), "{wrong}");
    }
    assert!(pattern.ends_with(&frames("descend;bottom")));
    assert!(!pattern.ends_with(&frames("main;descend;bottom")));
}
