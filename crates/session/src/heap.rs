//! Adds the sampler's totals of the heap to a tally's.

use unspool_profile::{HeapChange, HeapHistory, LabelSetId, Moment, Sample, Values};
use unspool_sampler::{Amount, HeapTotals};

use crate::tally::Totals;

/// Which part of a recording the totals are of.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// What is in use is a level, and processes that have ended have no share in it.
    Interval,
    /// What a process had not freed when it ended is in use too. That is how its leaks show.
    Last,
}

/// Gives every sample the four values of [`unspool_profile::Measure::of_heap`], after `others` of its
/// own. With the `start` of a timeline, the heap's history is kept too.
pub(crate) fn add_heap(
    totals: &mut Totals,
    others: usize,
    heap: &HeapTotals,
    part: Part,
    start: Option<u64>,
) {
    for sample in &mut totals.samples {
        sample.values = sample.values.iter().copied().chain([0; 4]).collect();
    }
    let mut at_peak = vec![0; totals.samples.len()];
    let mut indices = Vec::with_capacity(heap.sites.len());
    for site in &heap.sites {
        let in_use = match part {
            Part::Interval => site.live,
            Part::Last => site.live.plus(site.left_at_exit),
        };
        if site.allocated == Amount::default() && in_use == Amount::default() {
            indices.push(None);
            continue;
        }
        indices.push(Some(totals.samples.len() as u32));
        at_peak.push(site.at_peak);
        let own = [
            site.allocated.objects(),
            site.allocated.bytes,
            in_use.objects(),
            in_use.bytes,
        ];
        totals.samples.push(Sample {
            thread: site.thread,
            stack: site.stack,
            labels: LabelSetId::EMPTY,
            values: Values::zeros(others).iter().copied().chain(own).collect(),
        });
    }

    let Some(start) = start else { return };
    let microseconds = |time: u64| time.saturating_sub(start) / 1000;
    let mut history = HeapHistory {
        changes: Vec::new(),
        peak_time: microseconds(heap.peak_time),
        at_peak,
    };
    // Two CPUs can report in one order what they have timed in the other. A site's changes keep theirs.
    let mut latest = vec![0; heap.sites.len()];
    for change in &heap.changes {
        let Some(sample) = indices[change.site as usize] else {
            continue;
        };
        let time = &mut latest[change.site as usize];
        *time = microseconds(change.time).max(*time);
        if change.allocated > 0 {
            totals.timeline.push(Moment {
                time: *time,
                sample,
                count: change.allocated,
            });
        }
        let bytes = change.allocated.wrapping_sub(change.released).cast_signed();
        if bytes != 0 {
            history.changes.push(HeapChange {
                time: *time,
                sample,
                bytes,
            });
        }
    }
    totals.timeline.sort_by_key(|moment| moment.time);
    history.changes.sort_by_key(|change| change.time);
    totals.heap_history = Some(history);
}
