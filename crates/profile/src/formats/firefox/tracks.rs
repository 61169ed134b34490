//! Lays each thread's samples out in time.

use std::collections::BTreeMap;

use crate::{Profile, ThreadId};

/// The profiler draws a sample as an instant, so a long one is cut into pieces of about a
/// millisecond. The pieces are made longer if that would add more than this many rows.
const MOST_PIECES: u64 = 200_000;

/// What tells one track from another. A thread that was renamed keeps its track.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TrackId {
    pub(super) pid: u32,
    pub(super) tid: u32,
    /// For a thread that has no tid, as in folded text, its index in the profile. Otherwise 0.
    pub(super) index: u32,
}

/// A row of the profiler's timeline.
pub(super) struct Track {
    /// The thread under the last name that it had.
    pub(super) thread: ThreadId,
    pub(super) pieces: Vec<Piece>,
    /// When its last piece ends, in milliseconds.
    end: f64,
}

/// A part of a sample's value.
pub(super) struct Piece {
    /// When it begins, in milliseconds.
    pub(super) time: f64,
    /// An index into the profile's samples.
    pub(super) sample: usize,
    pub(super) count: u64,
}

pub(super) fn tracks(profile: &Profile) -> BTreeMap<TrackId, Track> {
    let mut layout = Layout::new(profile);
    if profile.timeline.is_empty() {
        for index in in_order_of_callers(profile) {
            layout.add(index, None, profile.value(&profile.samples[index]));
        }
    } else {
        for moment in &profile.timeline {
            let milliseconds = moment.time as f64 / 1e3;
            layout.add(moment.sample as usize, Some(milliseconds), moment.count);
        }
    }
    layout.tracks
}

/// The indices of the samples that have a value. With equal callers side by side, the profiler's
/// stack chart looks like a flame graph.
fn in_order_of_callers(profile: &Profile) -> Vec<usize> {
    let from_root = |index: usize| {
        let stack = profile.stack(profile.samples[index].stack);
        stack.frames.iter().rev()
    };
    let mut indices = Vec::from_iter(0..profile.samples.len());
    indices.retain(|&index| profile.value(&profile.samples[index]) > 0);
    indices.sort_by(|&a, &b| from_root(a).cmp(from_root(b)));
    indices
}

struct Layout<'a> {
    profile: &'a Profile,
    /// The length of a value of 1, if the measure is a time.
    milliseconds_per_count: Option<f64>,
    largest_piece: u64,
    tracks: BTreeMap<TrackId, Track>,
}

impl<'a> Layout<'a> {
    fn new(profile: &'a Profile) -> Self {
        let milliseconds_per_count = profile.seconds_per_count().map(|seconds| seconds * 1e3);
        let largest_piece = match milliseconds_per_count {
            Some(milliseconds) => {
                let in_one_millisecond = milliseconds.recip().round() as u64;
                in_one_millisecond.max(profile.total() / MOST_PIECES + 1)
            }
            None => u64::MAX,
        };
        Self {
            profile,
            milliseconds_per_count,
            largest_piece,
            tracks: BTreeMap::new(),
        }
    }

    /// Adds `count` of a sample to its track, at `time` or else at the end of the track.
    fn add(&mut self, sample: usize, time: Option<f64>, count: u64) {
        let thread_id = self.profile.samples[sample].thread;
        let thread = self.profile.thread(thread_id);
        let id = TrackId {
            pid: thread.pid,
            tid: thread.tid,
            index: if thread.tid == 0 { thread_id.0 } else { 0 },
        };
        let track = self.tracks.entry(id).or_insert(Track {
            thread: thread_id,
            pieces: Vec::new(),
            end: 0.0,
        });
        track.thread = thread_id;
        if let Some(time) = time {
            track.end = time;
        }
        let mut left = count;
        while left > 0 {
            let count = left.min(self.largest_piece);
            track.pieces.push(Piece {
                time: track.end,
                sample,
                count,
            });
            track.end += match self.milliseconds_per_count {
                Some(milliseconds) => milliseconds * count as f64,
                None => 1.0,
            };
            left -= count;
        }
    }
}
