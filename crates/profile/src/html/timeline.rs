//! A profile's moments, merged into equal slices of time. Each sample's count in each slice is
//! exact.

use serde::Serialize;

use super::numbers::Numbers;
use crate::{Moment, Profile};

/// About one for each pixel of a wide window.
const MOST_SLICES: u64 = 2000;
/// Slices are widened while there are more runs than this, until they number no more than
/// [`FEW_SLICES`].
const MOST_RUNS: usize = 400_000;
const FEW_SLICES: u64 = 100;

/// `TimelineData` in `viewer/model.js`, which documents the fields.
#[derive(Serialize)]
pub(super) struct Timeline {
    microseconds: u64,
    slices: u64,
    runs: Numbers,
}

impl Timeline {
    /// `places` gives each sample's number in the page.
    pub(super) fn new(profile: &Profile, places: &[u64]) -> Option<Self> {
        let lasts = profile.measure().unit == "microseconds";
        let end_of = |moment: &Moment| {
            moment
                .time
                .saturating_add(if lasts { moment.count } else { 1 })
        };
        let duration = u64::try_from(profile.duration.as_micros()).unwrap_or(u64::MAX);
        let end = profile.timeline.iter().map(end_of).max()?.max(duration);

        let unit = if lasts || profile.thread_labels.is_empty() {
            1
        } else {
            usual_gap(&profile.timeline, end)
        };
        // An agent's first interval is short. The lead puts each of the others a little after the
        // start of its slice.
        let last = profile.timeline.iter().map(|moment| moment.time).max()?;
        let lead = (unit - last % unit).saturating_add(unit / 20) % unit;
        let end = end.max(last.saturating_add(lead).saturating_add(1));

        let placed = |&Moment {
                          time,
                          sample,
                          count,
                      }| Moment {
            time: time.saturating_add(lead),
            sample: places[sample as usize] as u32,
            count,
        };
        let mut moments: Vec<_> = profile.timeline.iter().map(placed).collect();
        moments.sort_unstable_by_key(|moment| moment.sample);
        let widths = (0..19)
            .flat_map(|power| [1, 2, 5].map(|digit| unit.saturating_mul(digit * 10u64.pow(power))));
        widths
            .filter(|&width| end.div_ceil(width) <= MOST_SLICES)
            .find_map(|width| {
                let slices = end.div_ceil(width);
                let mut runs = Vec::new();
                for moments in moments.chunk_by(|a, b| a.sample == b.sample) {
                    push_runs(
                        &mut runs,
                        moments[0].sample.into(),
                        steps(moments, width, lasts),
                    );
                    if runs.len() > MOST_RUNS && slices > FEW_SLICES {
                        return None;
                    }
                }
                Some(Self {
                    microseconds: width,
                    slices,
                    runs: runs.into_iter().flatten().collect(),
                })
            })
    }
}

/// The agent's profiles, which alone have labels, have their moments at the starts of intervals.
/// Narrower slices than those would show a steady load as spikes.
fn usual_gap(timeline: &[Moment], end: u64) -> u64 {
    let times = timeline.iter().map(|moment| moment.time).chain([end]);
    let mut gaps: Vec<_> = times
        .clone()
        .skip(1)
        .zip(times)
        .filter(|(b, a)| b > a)
        .map(|(b, a)| b - a)
        .collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().unwrap_or(1)
}

/// The slices at which the moments' count per slice changes, and by how much. A long wait takes no
/// more than a short.
fn steps(moments: &[Moment], width: u64, lasts: bool) -> Vec<(u64, i128)> {
    let mut steps = Vec::with_capacity(2 * moments.len());
    let mut add = |first: u64, end: u64, each: u64| {
        steps.extend([(first, i128::from(each)), (end, -i128::from(each))])
    };
    for &Moment { time, count, .. } in moments {
        let first = time / width;
        let head = if lasts {
            count.min(width - time % width)
        } else {
            count
        };
        add(first, first + 1, head);
        if head < count {
            let last = first + 1 + (count - head) / width;
            add(first + 1, last, width);
            add(last, last + 1, (count - head) % width);
        }
    }
    steps
}

/// Writes each stretch of slices in which the sample has one count other than zero.
fn push_runs(runs: &mut Vec<[u64; 4]>, sample: u64, mut steps: Vec<(u64, i128)>) {
    steps.sort_unstable_by_key(|&(slice, _)| slice);
    let (mut first, mut each) = (0, 0);
    for steps in steps.chunk_by(|a, b| a.0 == b.0) {
        let (slice, change) = (
            steps[0].0,
            steps.iter().map(|&(_, change)| change).sum::<i128>(),
        );
        if change != 0 {
            if each != 0 {
                runs.push([sample, first, slice - first, each as u64]);
            }
            (first, each) = (slice, each + change);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_of_an_agents_intervals_has_a_slice_of_its_own() {
        for milliseconds in [
            [0, 6_000, 16_001, 26_000, 36_002],
            [0, 1_000, 11_000, 21_003, 31_000],
            [0, 9_999, 20_001, 30_000, 39_999],
        ] {
            let profile = Profile {
                duration: Duration::from_millis(milliseconds[4] + 10_000),
                thread_labels: vec![Default::default()],
                timeline: milliseconds
                    .map(|time| Moment {
                        time: 1000 * time,
                        sample: 0,
                        count: 7,
                    })
                    .into(),
                ..Profile::default()
            };
            let timeline = serde_json::to_value(Timeline::new(&profile, &[0])).unwrap();
            assert_eq!(
                timeline["runs"],
                serde_json::to_value(Numbers::from_iter([0, 0, 5, 7])).unwrap()
            );
        }
    }
}
