//! Tells when an interpreter's build is not laid out as its release is: its loop runs, and no frame is ever read.

/// The kernel walker has a request well within this many nanoseconds of its being made.
const REQUEST_DELAY: u64 = 100_000_000;

pub(crate) struct Failures {
    /// How many more it takes. `None` once a frame has been read, which shows that the layout is right.
    remaining: Option<u32>,
    requested_at: Option<u64>,
}

impl Failures {
    /// It takes `count` failures to call a build unreadable.
    pub(crate) fn up_to(count: u32) -> Self {
        Self {
            remaining: Some(count),
            requested_at: None,
        }
    }

    /// The runtime asks for its frames to be read. It does with every sample, so only the first reads the `clock`.
    pub(crate) fn note_request(&mut self, clock: impl FnOnce() -> u64) {
        self.requested_at.get_or_insert_with(clock);
    }

    pub(crate) fn note_success(&mut self) {
        self.remaining = None;
    }

    /// Counts a sample, taken at `time`, that should have had frames. Tells whether there are enough now.
    pub(crate) fn add(&mut self, time: u64) -> bool {
        let (Some(remaining), Some(requested_at)) = (&mut self.remaining, self.requested_at) else {
            return false;
        };
        if time > requested_at + REQUEST_DELAY {
            *remaining = remaining.saturating_sub(1);
        }
        *remaining == 0
    }
}

/// The note for the user.
pub(crate) fn unreadable_build(language: &str) -> String {
    format!(
        "a build of {language} is shown by its native frames; its structures are not those of the release"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: u64 = 10 * REQUEST_DELAY;

    #[test]
    fn only_samples_that_the_walker_could_have_read_count() {
        let mut failures = Failures::up_to(2);
        assert!(!failures.add(LATE));
        failures.note_request(|| 0);
        failures.note_request(|| LATE);
        assert!(!failures.add(REQUEST_DELAY));
        assert!(!failures.add(LATE));
        assert!(failures.add(LATE));
    }

    #[test]
    fn a_build_that_has_been_read_once_is_never_called_unreadable() {
        let mut failures = Failures::up_to(1);
        failures.note_request(|| 0);
        failures.note_success();
        assert!(!failures.add(LATE));
    }
}
