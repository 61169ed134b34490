//! How much a file has been used of late.

/// A sample counts for half as much after each so many nanoseconds.
const HALF_LIFE: u64 = 1_000_000_000;

/// A count of samples in which the older ones fade.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    samples: u64,
    /// The time as of which that is right, in half-lives.
    age: u64,
}

impl Usage {
    /// The count as of `time`.
    pub(super) fn at(self, time: u64) -> u64 {
        let halvings = (time / HALF_LIFE).saturating_sub(self.age);
        self.samples >> halvings.min(63)
    }

    /// The count with `samples` more, which were taken at `time`.
    pub(super) fn with(self, samples: u64, time: u64) -> Self {
        Self {
            samples: self.at(time) + samples,
            age: self.age.max(time / HALF_LIFE),
        }
    }
}
