//! Compares the two walkers on one sample.

use unspool_unwind::{Cut, End, Frame};

use super::Pipeline;
use crate::process::AddressSpace;
use crate::unfinished::Unfinished;

impl Pipeline {
    /// `sample` has the user walker's frames, which came to `end`.
    pub(super) fn compare(&mut self, sample: &Unfinished, end: End) {
        let Some((expected, expected_end)) = &sample.expected else {
            return;
        };
        let frames = &sample.walk.frames;
        // The user walker sees only the copy, so where that ends it can vouch for no more than its
        // own frames.
        let is_partial = matches!(end, End::Cut(Cut::StackNotCopied | Cut::Overloaded));
        self.stats.cross_checked += u64::from(!is_partial);
        let agree = if is_partial {
            expected.starts_with(frames)
        } else {
            (expected, *expected_end) == (frames, end)
        };
        if !agree {
            self.stats.cross_check_failures += 1;
            let (kernel, user) = (
                describe(expected, *expected_end, &sample.space),
                describe(frames, end, &sample.space),
            );
            self.stacks
                .names
                .note(&format!("the walkers differ: kernel {kernel}; user {user}"));
        }
    }
}

fn describe(frames: &[Frame], end: End, space: &AddressSpace) -> String {
    let place = |frame: &Frame| match space
        .find(frame.pc())
        .and_then(|mapping| Some((mapping, mapping.file()?)))
    {
        Some((mapping, file)) => format!(
            "{}+{:#x}",
            file.path.display(),
            mapping.offset_of(frame.pc()).0
        ),
        None => format!("{:#x}", frame.pc().0),
    };
    format!(
        "{} {end:?}",
        frames.iter().map(place).collect::<Vec<_>>().join(" ")
    )
}
