//! Reads folded text: one line for each stack, with its count at the end.

use std::fmt;

use super::pattern::fits;

/// The sum of the counts of the lines that have `part`.
#[track_caller]
pub(crate) fn count(folded: &str, part: &str) -> u64 {
    let lines = folded.lines().filter(|line| line.contains(part));
    lines.map(|line| Line::parse(line).count).sum()
}

/// The sum of all counts.
#[track_caller]
pub(crate) fn total(folded: &str) -> u64 {
    count(folded, "")
}

/// A line, less the frames in which a program reads its clock.
#[derive(Clone)]
pub(super) struct Line {
    pub(super) thread: String,
    /// From the root.
    pub(super) frames: Vec<String>,
    pub(super) count: u64,
}

impl Line {
    #[track_caller]
    pub(super) fn parse(text: &str) -> Self {
        let (stack, count) = text.rsplit_once(' ').expect(text);
        let mut names = stack.split(';').map(String::from);
        let thread = names.next().unwrap();
        let frames = names.take_while(|name| !name.starts_with("burn_clock"));
        Self {
            thread,
            frames: frames.collect(),
            count: count.parse().expect(text),
        }
    }

    pub(super) fn is_cut(&self) -> bool {
        let root = self.frames.first();
        root.is_some_and(|name| name.starts_with("[truncated: "))
    }

    pub(super) fn has(&self, glob: &str) -> bool {
        self.frames.iter().any(|name| fits(glob, name))
    }

    pub(super) fn has_user_frames(&self) -> bool {
        self.frames.iter().any(|name| !name.ends_with("_[k]"))
    }
}

impl fmt::Display for Line {
    /// Shows a frame that repeats, and all the kernel's frames, as one name with a count.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stack = self.thread.clone();
        for run in self.frames.chunk_by(|a, b| a == b || a.ends_with("_[k]")) {
            stack += &format!(";{}", run[0]);
            if run.len() > 1 {
                stack += &format!("{{{}}}", run.len());
            }
        }
        // Both ends of a long stack matter.
        if stack.len() > 1000 {
            let middle =
                stack.floor_char_boundary(300)..stack.floor_char_boundary(stack.len() - 700);
            stack.replace_range(middle, "…");
        }
        write!(out, "{:6} {stack}", self.count)
    }
}
