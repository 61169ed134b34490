//! Merges intervals into one profile.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_profile::{FrameId, Moment, Profile, Sample, StackId, Thread, ThreadId};

use super::{Reader, Scan, Wanted, load};
use crate::schema::from_microseconds;
use crate::select::THREAD;
use crate::{Query, Result};

/// With more threads than this, those that differ only in their pid are merged.
const MAX_THREADS: usize = 10_000;
/// With more samples than this, there is no timeline.
const MAX_TIMED_SAMPLES: u64 = 2_000_000;

/// What the intervals' totals show.
#[derive(Default)]
struct Survey {
    times: Option<Range<i64>>,
    /// Without the gaps in which no agent ran.
    covered: i64,
    shortest_period: Option<u64>,
    lost: u64,
    samples: u64,
    threads: FxHashSet<(u64, u32)>,
}

impl Survey {
    fn of(scan: &mut Scan<'_>) -> Result<Self> {
        let mut survey = Self::default();
        scan.run(false, |interval, groups| {
            let times = survey.times.get_or_insert(interval.times.clone());
            *times = times.start.min(interval.times.start)..interval.times.end;
            survey.covered = survey
                .covered
                .saturating_add(interval.times.end - interval.times.start);
            survey.shortest_period = Some(
                interval
                    .period
                    .min(survey.shortest_period.unwrap_or(u64::MAX)),
            );
            survey.lost = survey.lost.saturating_add(interval.lost);
            for Wanted { group, .. } in groups {
                survey.samples = survey.samples.saturating_add(group.count);
                survey.threads.extend(
                    (survey.threads.len() <= MAX_THREADS).then_some((group.labels, group.pid)),
                );
            }
            Ok(())
        })?;
        Ok(survey)
    }
}

/// One thread's counts by stack id. All threads' together do not fit the processor's caches, so
/// each adds up many at once.
#[derive(Default)]
struct Sums {
    by_stack: FxHashMap<u64, u64>,
    waiting: Vec<(u64, u64)>,
}

impl Sums {
    fn add(&mut self, stack: u64, count: u64) {
        self.waiting.push((stack, count));
        if self.waiting.len() > 4 * self.by_stack.len() {
            self.catch_up();
        }
    }

    fn catch_up(&mut self) {
        self.waiting
            .drain(..)
            .for_each(|(stack, count)| *self.by_stack.entry(stack).or_default() += count);
    }

    fn finish(mut self) -> FxHashMap<u64, u64> {
        self.catch_up();
        self.by_stack
    }
}

impl Reader {
    /// The samples that `query` wants, and those of their frames whose names have not been looked
    /// up. Its duration is the time that was sampled, and its period the shortest in that, to which
    /// other intervals' counts are scaled.
    pub fn profile(&self, query: &Query) -> Result<(Profile, Vec<FrameId>)> {
        let mut scan = self.scan(query, &[])?;
        let Survey {
            times,
            covered,
            shortest_period,
            lost,
            samples,
            threads,
        } = Survey::of(&mut scan)?;
        let (period, start) = (
            shortest_period.unwrap_or(1),
            times.as_ref().map_or(0, |times| times.start),
        );
        let mut profile = Profile {
            start: times.map(|times| from_microseconds(times.start)),
            duration: Duration::from_micros(covered.max(0) as u64),
            period: Duration::from_nanos(shortest_period.unwrap_or(0)),
            lost,
            ..Profile::default()
        };
        let (keeps_pids, is_timed) = (threads.len() <= MAX_THREADS, samples <= MAX_TIMED_SAMPLES);
        // For each thread, counts by stack id. Until the end, a moment has its thread in place of
        // its sample.
        let (mut ids, mut sums, mut moments) =
            (FxHashMap::default(), Vec::<Sums>::new(), Vec::new());
        scan.run(true, |interval, groups| {
            let (time, scale) = (
                (interval.times.start - start) as u64,
                interval.period as f64 / period as f64,
            );
            for Wanted {
                group,
                labels,
                counts,
            } in groups
            {
                let pid = if keeps_pids { group.pid } else { 0 };
                let thread = *ids.entry((group.labels, pid)).or_insert_with(|| {
                    let mut labels = (*labels).clone();
                    profile.threads.push(Thread {
                        pid,
                        tid: 0,
                        name: labels.remove(THREAD).unwrap_or_default(),
                    });
                    profile.thread_labels.push(labels);
                    sums.push(Sums::default());
                    sums.len() - 1
                });
                let (sums, mut rest) = (&mut sums[thread], 0.5);
                counts.each_stack(|stack, mut count| {
                    if interval.period != period {
                        let exact = count as f64 * scale + rest;
                        (count, rest) = (exact as u64, exact.fract());
                    }
                    // No real count comes near, and no sum of such can overflow.
                    let count = count.clamp(1, u32::MAX.into());
                    sums.add(stack, count);
                    moments.extend(is_timed.then_some((
                        stack,
                        Moment {
                            time,
                            sample: thread as u32,
                            count,
                        },
                    )));
                })?;
            }
            Ok(())
        })?;

        let mut sums: Vec<_> = sums.into_iter().map(Sums::finish).collect();
        let each = (0..).zip(&mut sums).flat_map(|(thread, sums)| {
            sums.iter_mut()
                .map(move |(&stack, sum)| (stack, thread, sum))
        });
        let (mut all, mut stacks): (Vec<(u64, u32, &mut u64)>, _) = (each.collect(), Vec::new());
        all.sort_unstable_by_key(|&(stack, thread, _)| (stack, thread));
        for (index, (stack, thread, sum)) in (0..).zip(all) {
            stacks.extend((stacks.last() != Some(&stack)).then_some(stack));
            // The moments find their sample's index in its place.
            let count = std::mem::replace(sum, index);
            let stack = StackId(stacks.len() as u32 - 1);
            profile
                .samples
                .push(Sample::new(ThreadId(thread), stack, count));
        }
        let place = |(stack, moment): (u64, Moment)| Moment {
            sample: sums[moment.sample as usize][&stack] as u32,
            ..moment
        };
        profile.timeline = moments.into_iter().map(place).collect();
        profile.timeline.sort_by_key(|moment| moment.time);

        let unnamed = load::stacks(&scan.transaction, &stacks, &mut profile)?;
        Ok((profile, unnamed))
    }
}
