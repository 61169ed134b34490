//! Adds samples up, and keeps when each was.

use rustc_hash::FxHashMap;
use unspool_profile::{self as profile, LabelSetId, LabelSets, Moment, StackId, ThreadId};
use unspool_sampler::Sample;

/// A longer timeline is made coarser.
const MAX_MOMENTS: usize = 1 << 19;

/// How much each thread had of each stack.
pub(crate) struct Tally {
    /// How much of a sample's weight makes a count of one.
    unit: u64,
    /// With the index of each in `samples`, and the weight that has not made a whole count yet.
    known: FxHashMap<(ThreadId, StackId, bool), (u32, u64)>,
    samples: Vec<profile::Sample>,
    label_sets: LabelSets,
    timeline: Option<Timeline>,
}

struct Timeline {
    start: u64,
    moments: Vec<Moment>,
    limit: usize,
    /// In microseconds. A sample's moments within one such stretch are merged.
    grain: u64,
}

impl Tally {
    pub(crate) fn new(unit: u64) -> Self {
        Self {
            unit,
            known: FxHashMap::default(),
            samples: Vec::new(),
            label_sets: LabelSets::default(),
            timeline: None,
        }
    }

    /// Has it keep a timeline, from `start` by the samples' clock.
    pub(crate) fn timed_from(self, start: u64) -> Self {
        Self {
            timeline: Some(Timeline {
                start,
                moments: Vec::new(),
                limit: MAX_MOMENTS,
                grain: 500,
            }),
            ..self
        }
    }

    pub(crate) fn add(
        &mut self,
        Sample {
            time,
            thread,
            stack,
            weight,
            is_waiting,
            ..
        }: Sample,
    ) {
        let (index, rest) = self
            .known
            .entry((thread, stack, is_waiting))
            .or_insert_with(|| {
                let labels = if is_waiting {
                    self.label_sets.intern_waiting()
                } else {
                    LabelSetId::EMPTY
                };
                self.samples.push(profile::Sample {
                    labels,
                    ..profile::Sample::new(thread, stack, 0)
                });
                (self.samples.len() as u32 - 1, self.unit - 1)
            });
        let count = (*rest + weight) / self.unit;
        *rest = (*rest + weight) % self.unit;
        self.samples[*index as usize].values[0] += count;
        if let Some(timeline) = self.timeline.as_mut().filter(|_| count > 0) {
            timeline.add(Moment {
                time: time.saturating_sub(timeline.start) / 1000,
                sample: *index,
                count,
            });
        }
    }

    pub(crate) fn finish(self) -> (Vec<profile::Sample>, LabelSets, Vec<Moment>) {
        let mut moments = self
            .timeline
            .map(|timeline| timeline.moments)
            .unwrap_or_default();
        moments.sort_by_key(|moment| moment.time);
        (self.samples, self.label_sets, moments)
    }
}

impl Timeline {
    fn add(&mut self, moment: Moment) {
        self.moments.push(moment);
        if self.moments.len() < self.limit {
            return;
        }
        self.grain = self.grain.saturating_mul(2).max(moment.time >> 16);
        let key = |moment: &Moment| (moment.time / self.grain, moment.sample);
        self.moments
            .sort_unstable_by_key(|moment| (key(moment), moment.time));
        self.moments.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            kept.count += if is_same { next.count } else { 0 };
            is_same
        });
        // Stacks that hardly recur cannot be merged.
        self.limit = self.limit.max(self.moments.len() / 2 * 3);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_gets_coarser_and_keeps_its_totals() {
        let mut timeline = Timeline {
            start: 0,
            moments: Vec::new(),
            limit: 1000,
            grain: 500,
        };
        (0..300_000).for_each(|tick| {
            timeline.add(Moment {
                time: 1000 * tick,
                sample: tick as u32 % 3,
                count: 1,
            })
        });
        let total = |sample| {
            timeline
                .moments
                .iter()
                .filter(|each| each.sample == sample)
                .map(|each| each.count)
                .sum::<u64>()
        };
        assert_eq!([0, 1, 2].map(total), [100_000u64; 3]);
        assert!(timeline.moments.len() < 10_000);
    }
}
