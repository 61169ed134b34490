//! Says so when a program was using labels before the kernel walker had been told how to read them.

use unspool_linux::perf;

use crate::names::Names;
use crate::sample::{RuntimeFrames, Sample};

/// A note takes this many samples that were not read, and labels in one of as many that came next. Any
/// program has some samples as it starts, but few have labels by then.
const SAMPLES: u32 = 10;

#[derive(Default)]
pub(crate) struct HeadStart {
    requested_at: Option<u64>,
    /// How many samples were taken before that, and after.
    unread: u32,
    read: u32,
    had_labels_at_once: bool,
}

impl HeadStart {
    /// The runtime is making a request, perhaps not its first.
    pub(crate) fn end(&mut self) {
        self.requested_at.get_or_insert_with(perf::now);
    }

    /// Takes a sample, once its labels are in `frames`.
    pub(crate) fn check(&mut self, sample: &Sample<'_>, frames: &RuntimeFrames, names: &mut Names) {
        let has_labels = !frames.labels.is_empty();
        let is_early = self
            .requested_at
            .is_none_or(|time| sample.stack.time < time);
        if is_early && !has_labels {
            self.unread = self.unread.saturating_add(1);
        } else if self.read < SAMPLES {
            self.read += 1;
            self.had_labels_at_once |= has_labels;
        } else {
            return;
        }
        if self.unread >= SAMPLES && self.had_labels_at_once {
            names.note("a program's first samples lack its labels; it had begun its work before unspool had read its file");
        }
    }
}
