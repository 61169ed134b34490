//! A profile's moments, merged into equal slices of time. Each sample's count in each slice is
//! exact.

use serde::Serialize;

use super::numbers::Numbers;
use crate::{HeapChange, Intervals, Moment, Profile};

/// About one for each pixel of a wide window.
const MOST_SLICES: u64 = 2000;
/// Slices are widened while there are more runs than this, until they number no more than
/// [`FEW_SLICES`].
const MOST_RUNS: usize = 400_000;
const FEW_SLICES: u64 = 100;

/// `TimelineData` in `viewer/model.js`, which documents the fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Timeline {
    is_level: bool,
    microseconds: u64,
    start: i64,
    slices: u64,
    runs: Numbers,
}

/// How a moment lies in time.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// All of its count falls into one slice.
    Instant,
    /// Its count is the microseconds that it lasts, so it can span slices.
    Lasting,
}

/// Where the edges of slices may lie. All are microseconds.
struct Grid {
    least_width: u64,
    /// The time at which the first slice begins.
    start: i64,
    /// What to add to a moment's time, for its place among the slices.
    delay: u64,
    /// The place that the slices must reach.
    end: u64,
}

impl Grid {
    fn exact(end: u64) -> Self {
        Self {
            least_width: 1,
            start: 0,
            delay: 0,
            end,
        }
    }

    /// Slices narrower than an interval would show a steady load as spikes.
    ///
    /// The agent's first interval is short, and the others start at even distances, give or take a few
    /// milliseconds. So each is placed a margin past the edge of its slice, which it then cannot cross.
    fn of_intervals(Intervals { length, edge, end }: Intervals) -> Self {
        let margin = length / 20;
        let delay = (length - edge % length).saturating_add(margin) % length;
        Self {
            least_width: length,
            start: (margin as i64).saturating_sub_unsigned(delay),
            delay,
            end: end.saturating_add(delay).saturating_sub(2 * margin),
        }
    }
}

/// Consecutive slices, in each of which a sample has the same count, other than zero.
struct Run {
    sample: u32,
    first_slice: u64,
    slices: u64,
    count: u64,
}

/// From this slice on, a sample's count in each slice is greater by `difference`.
struct Edge {
    slice: u64,
    difference: i128,
}

impl Timeline {
    /// `new_indices` gives each sample's index in the page. It is `None` if there are no moments.
    pub(super) fn new(profile: &Profile, new_indices: &[usize]) -> Option<Self> {
        let last_start = profile.timeline.iter().map(|moment| moment.time).max()?;
        let is_lasting = profile.measure().unit == "microseconds" && profile.intervals.is_none();
        let extent = if is_lasting {
            Extent::Lasting
        } else {
            Extent::Instant
        };
        let grid = match profile.intervals {
            Some(intervals) => Grid::of_intervals(intervals),
            None => Grid::exact(end_of(profile, extent)),
        };
        let end = grid
            .end
            .max(last_start.saturating_add(grid.delay).saturating_add(1));

        let mut moments = Vec::with_capacity(profile.timeline.len());
        for moment in &profile.timeline {
            moments.push(Moment {
                time: moment.time.saturating_add(grid.delay),
                sample: new_indices[moment.sample as usize] as u32,
                count: moment.count,
            });
        }
        moments.sort_unstable_by_key(|moment| moment.sample);

        for width in round_multiples_of(grid.least_width) {
            let slices = end.div_ceil(width);
            if slices > MOST_SLICES {
                continue;
            }
            let most_runs = if slices > FEW_SLICES {
                MOST_RUNS
            } else {
                usize::MAX
            };
            if let Some(runs) = runs(&moments, width, extent, most_runs) {
                return Some(Self {
                    is_level: false,
                    start: grid.start,
                    microseconds: width,
                    slices,
                    runs: runs.iter().flat_map(Run::numbers).collect(),
                });
            }
        }
        None
    }

    /// The bytes that each sample of a heap holds at the end of each slice. In the slice of the peak,
    /// they are those at the peak, which may have passed by its end.
    pub(super) fn of_levels(profile: &Profile, new_indices: &[usize]) -> Option<Self> {
        let history = profile.heap_history.as_ref()?;
        let last = history.changes.last()?.time.max(history.peak_time);
        let end = end_of(profile, Extent::Instant).max(last.saturating_add(1));
        let mut changes = history.changes.clone();
        changes.sort_by_key(|change| change.sample);
        let mut changes_by_sample = vec![&[][..]; profile.samples.len()];
        for of_one_sample in changes.chunk_by(|a, b| a.sample == b.sample) {
            changes_by_sample[of_one_sample[0].sample as usize] = of_one_sample;
        }
        for width in round_multiples_of(1).filter(|&width| end.div_ceil(width) <= MOST_SLICES) {
            let slices = end.div_ceil(width);
            let mut runs = Vec::new();
            for (sample, changes) in changes_by_sample.iter().enumerate() {
                let peak = (history.peak_time / width, history.at_peak[sample]);
                push_runs(
                    &mut runs,
                    new_indices[sample] as u32,
                    &edges_of_level(changes, width, slices, peak),
                );
            }
            if runs.len() <= MOST_RUNS || slices <= FEW_SLICES {
                return Some(Self {
                    is_level: true,
                    start: 0,
                    microseconds: width,
                    slices,
                    runs: runs.iter().flat_map(Run::numbers).collect(),
                });
            }
        }
        None
    }
}

/// Where what one sample holds changes from one slice to the next, in order.
fn edges_of_level(
    changes: &[HeapChange],
    width: u64,
    slices: u64,
    (peak_slice, at_peak): (u64, u64),
) -> Vec<Edge> {
    let mut edges = Vec::with_capacity(changes.len() + 3);
    let mut level = 0;
    let mut short_of_peak = i128::from(at_peak);
    for change in changes {
        let (slice, difference) = (change.time / width, i128::from(change.bytes));
        edges.push(Edge { slice, difference });
        level += difference;
        if slice <= peak_slice {
            short_of_peak -= difference;
        }
    }
    for (slice, difference) in [
        (peak_slice, short_of_peak),
        (peak_slice + 1, -short_of_peak),
        (slices, -level),
    ] {
        edges.push(Edge { slice, difference });
    }
    edges.sort_unstable_by_key(|edge| edge.slice);
    edges
}

impl Run {
    fn numbers(&self) -> [u64; 4] {
        [
            self.sample.into(),
            self.first_slice,
            self.slices,
            self.count,
        ]
    }
}

/// The end of the recording or of its last moment, whichever is later, in microseconds.
fn end_of(profile: &Profile, extent: Extent) -> u64 {
    let mut end = u64::try_from(profile.duration.as_micros()).unwrap_or(u64::MAX);
    for moment in &profile.timeline {
        let length = match extent {
            Extent::Instant => 1,
            Extent::Lasting => moment.count,
        };
        end = end.max(moment.time.saturating_add(length));
    }
    end
}

/// `unit` times 1, 2, 5, 10, 20, 50 and so on.
fn round_multiples_of(unit: u64) -> impl Iterator<Item = u64> {
    let factors = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    factors.map(move |factor| unit.saturating_mul(factor))
}

/// The runs of moments that are sorted by sample, or `None` if there are more than `most`.
fn runs(moments: &[Moment], width: u64, extent: Extent, most: usize) -> Option<Vec<Run>> {
    let mut runs = Vec::new();
    for of_one_sample in moments.chunk_by(|a, b| a.sample == b.sample) {
        let edges = edges(of_one_sample, width, extent);
        push_runs(&mut runs, of_one_sample[0].sample, &edges);
        if runs.len() > most {
            return None;
        }
    }
    Some(runs)
}

/// Where the sum of some moments changes from one slice to the next, in order. In this form a wait
/// that spans many slices takes no more work than a short one.
fn edges(moments: &[Moment], width: u64, extent: Extent) -> Vec<Edge> {
    let mut edges = Vec::with_capacity(2 * moments.len());
    for moment in moments {
        let first = moment.time / width;
        let in_first = match extent {
            Extent::Instant => moment.count,
            Extent::Lasting => moment.count.min(width - moment.time % width),
        };
        add_to_slices(&mut edges, first..first + 1, in_first);
        let rest = moment.count - in_first;
        if rest > 0 {
            let last = first + 1 + rest / width;
            add_to_slices(&mut edges, first + 1..last, width);
            add_to_slices(&mut edges, last..last + 1, rest % width);
        }
    }
    edges.sort_unstable_by_key(|edge| edge.slice);
    edges
}

fn add_to_slices(edges: &mut Vec<Edge>, slices: std::ops::Range<u64>, count: u64) {
    edges.push(Edge {
        slice: slices.start,
        difference: i128::from(count),
    });
    edges.push(Edge {
        slice: slices.end,
        difference: -i128::from(count),
    });
}

fn push_runs(runs: &mut Vec<Run>, sample: u32, edges: &[Edge]) {
    let mut first_slice = 0;
    let mut count = 0;
    for at_one_slice in edges.chunk_by(|a, b| a.slice == b.slice) {
        let slice = at_one_slice[0].slice;
        let difference: i128 = at_one_slice.iter().map(|edge| edge.difference).sum();
        if difference == 0 {
            continue;
        }
        if count != 0 {
            runs.push(Run {
                sample,
                first_slice,
                slices: slice - first_slice,
                count: count as u64,
            });
        }
        first_slice = slice;
        count += difference;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Measure;

    /// The timeline of a query whose intervals begin and end at `edges`, in milliseconds. Those with the indices
    /// `busy` have 30 s of waits.
    fn of_query(edges: &[u64], busy: &[usize]) -> Value {
        let all = Vec::from_iter(edges.windows(2).map(|pair| 1000 * pair[0]..1000 * pair[1]));
        let moments = busy.iter().map(|&index| Moment {
            time: all[index].start,
            sample: 0,
            count: WAITED,
        });
        let profile = Profile {
            measures: vec![Measure::new("off-cpu", "microseconds")],
            intervals: Intervals::of(&all),
            timeline: moments.collect(),
            ..Profile::default()
        };
        json!(Timeline::new(&profile, &[0]))
    }

    const WAITED: u64 = 30_000_000;

    #[test]
    fn each_of_an_agents_intervals_has_a_slice_of_its_own() {
        for edges in [
            [0, 6_000, 16_001, 26_000, 36_002, 46_001],
            [0, 1_000, 11_000, 21_003, 31_000, 32_000],
            [0, 9_999, 20_001, 30_000, 39_999, 50_002],
        ] {
            let timeline = of_query(&edges, &[0, 1, 2, 3, 4]);
            assert_eq!(
                timeline["runs"],
                json!(Numbers::from_iter([0, 0, 5, WAITED]))
            );
            assert_eq!(timeline["slices"], 5);
        }
    }

    #[test]
    fn a_request_in_one_interval_is_shown_at_its_time() {
        let timeline = of_query(&[0, 3_000, 13_000, 23_000, 33_000, 43_000, 45_000], &[3]);
        let expected = json!({
            "isLevel": false,
            "microseconds": 10_000_000,
            "start": -7_000_000,
            "slices": 6,
            "runs": Numbers::from_iter([0, 3, 1, WAITED]),
        });
        assert_eq!(timeline, expected);
    }
}
