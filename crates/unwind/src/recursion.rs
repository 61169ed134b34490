//! Finds the frames that a recursion repeats, so that they need be shown only once.

use core::fmt;

/// Up to so many frames are folded, if they come at least [`MIN_TIMES`] in a row.
const MAX_FRAMES: usize = 64;
const MIN_TIMES: usize = 4;

/// Some frames, and how often they come in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recursion {
    /// How many frames.
    pub frames: usize,
    /// How often they come in all.
    pub times: usize,
}

impl Recursion {
    /// One frame that comes once, unless the first of `frames` repeat.
    pub fn at_start_of<T: PartialEq>(frames: &[T]) -> Self {
        for length in 1..=MAX_FRAMES.min(frames.len() / MIN_TIMES) {
            let is_same = |next: &&[T]| frames.starts_with(next);
            let times = frames.chunks_exact(length).take_while(is_same).count();
            if times >= MIN_TIMES {
                return Self {
                    frames: length,
                    times,
                };
            }
        }
        Self {
            frames: 1,
            times: 1,
        }
    }
}

impl fmt::Display for Recursion {
    /// What stands for all but the first time.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = self.times.saturating_sub(1);
        match self.frames {
            1 => write!(out, "that frame repeats {more} more times"),
            frames => write!(out, "those {frames} frames repeat {more} more times"),
        }
    }
}
