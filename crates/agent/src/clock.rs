//! When intervals end: at multiples of their length on the wall clock, so that a range of whole
//! minutes has whole intervals.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The wall clock has been set if it strays this far from the monotonic one within an interval.
const CLOCK_STEP: Duration = Duration::from_millis(500);

/// The time that one interval covers.
#[derive(Clone, Copy)]
pub(crate) struct TimeSpan {
    pub(crate) start: SystemTime,
    pub(crate) duration: Duration,
}

/// Times the open interval.
pub(crate) struct Clock {
    /// Of a whole interval.
    length: Duration,
    start: SystemTime,
    /// The same moment as `start`, by the monotonic clock.
    started: Instant,
    /// From the start to the next multiple of `length`.
    planned: Duration,
}

impl Clock {
    pub(crate) fn new(length: Duration) -> Self {
        Self::at(length, SystemTime::now(), Instant::now())
    }

    fn at(length: Duration, start: SystemTime, started: Instant) -> Self {
        let since_epoch = start.duration_since(UNIX_EPOCH).unwrap_or_default();
        let past_last_multiple = since_epoch.as_nanos() % length.as_nanos();
        Self {
            length,
            start,
            started,
            planned: length - Duration::from_nanos(past_last_multiple as u64),
        }
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.planned.saturating_sub(self.started.elapsed())
    }

    /// Ends the interval and starts the next.
    pub(crate) fn advance(&mut self) -> TimeSpan {
        let elapsed = self.started.elapsed();
        let now = SystemTime::now();
        // An interval that ends a little late is given its planned end, so that the next starts on
        // a multiple too.
        let lateness = elapsed.checked_sub(self.planned);
        let is_on_time = lateness.is_some_and(|late| late < CLOCK_STEP.min(self.length / 2));
        let span = TimeSpan {
            start: self.start,
            duration: if is_on_time { self.planned } else { elapsed },
        };

        let drift = now
            .duration_since(span.start + elapsed)
            .unwrap_or_else(|behind| behind.duration());
        *self = if drift < CLOCK_STEP {
            Self::at(
                self.length,
                span.start + span.duration,
                self.started + span.duration,
            )
        } else {
            Self::new(self.length)
        };
        span
    }
}
