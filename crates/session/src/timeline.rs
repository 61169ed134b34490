//! When each sample was taken, in bounded memory: a long recording gets a coarser timeline.

use unspool_profile::Moment;

const MAX_MOMENTS: usize = 1 << 19;
/// In microseconds. It is doubled before its first use.
const FIRST_GRAIN: u64 = 500;
/// A merge leaves at most this many stretches of time.
const MAX_STRETCHES: u64 = 1 << 16;

pub(crate) struct Timeline {
    /// When the recording began, in nanoseconds by the samples' clock.
    start: u64,
    moments: Vec<Moment>,
    /// With this many moments, neighbours are merged.
    limit: usize,
    /// In microseconds. A sample's moments within one such stretch are merged.
    grain: u64,
}

impl Timeline {
    pub(crate) fn new(start: u64) -> Self {
        Self {
            start,
            moments: Vec::new(),
            limit: MAX_MOMENTS,
            grain: FIRST_GRAIN,
        }
    }

    /// Notes that the profile's sample with this index grew by `count`, at `time` by the samples'
    /// clock.
    pub(crate) fn add(&mut self, time: u64, sample: u32, count: u64) {
        let time = time.saturating_sub(self.start) / 1000;
        self.moments.push(Moment {
            time,
            sample,
            count,
        });
        if self.moments.len() >= self.limit {
            self.coarsen(time);
        }
    }

    fn coarsen(&mut self, elapsed: u64) {
        self.grain = self.grain.saturating_mul(2).max(elapsed / MAX_STRETCHES);
        let key = |moment: &Moment| (moment.time / self.grain, moment.sample);
        self.moments
            .sort_unstable_by_key(|moment| (key(moment), moment.time));
        self.moments.dedup_by(|next, kept| {
            if key(next) != key(kept) {
                return false;
            }
            kept.count += next.count;
            true
        });
        // Stacks that hardly recur cannot be merged. The limit then grows, or each new moment would
        // cost another sort.
        self.limit = self.limit.max(self.moments.len() / 2 * 3);
    }

    /// The moments in time order.
    pub(crate) fn finish(mut self) -> Vec<Moment> {
        self.moments.sort_by_key(|moment| moment.time);
        self.moments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_gets_coarser_and_keeps_its_totals() {
        let mut timeline = Timeline::new(0);
        timeline.limit = 1000;
        for millisecond in 0..300_000 {
            timeline.add(1_000_000 * millisecond, millisecond as u32 % 3, 1);
        }
        let moments = timeline.finish();
        let mut totals = [0; 3];
        for moment in &moments {
            totals[moment.sample as usize] += moment.count;
        }
        assert_eq!(totals, [100_000; 3]);
        assert!(moments.len() < 10_000);
    }
}
