//! What the other threads send to the keeper's, which has one inbox for them all.

use std::sync::Arc;
use std::time::Duration;

use unspool_profile::{FrameId, Profile};
use unspool_sampler::FileId;
use unspool_session::TalliedRecording;
use unspool_store::FrameTable;
use unspool_symbols::Note;

use crate::clock::TimeSpan;

pub(crate) enum Message {
    Interval(Box<Interval>),
    LastInterval(Box<Interval>),
    Reply(Reply),
}

/// The samples of one interval, from the thread that samples.
pub(crate) struct Interval {
    pub(crate) span: TimeSpan,
    pub(crate) tallied: TalliedRecording,
    /// The samples that it lost, and those of the intervals that were dropped just before it.
    pub(crate) lost: u64,
    /// While this lives, the sender counts the interval as waiting.
    pub(crate) ticket: Arc<()>,
}

/// From the threads that serve the store.
pub(crate) enum Reply {
    /// The writer has tried to add an interval.
    Tried {
        interval: Arc<Profile>,
        /// If the store took it, the frames in it that want names.
        unnamed: Option<Vec<FrameId>>,
    },
    /// The writer has found frames that an earlier agent left without names.
    Leftovers(FrameTable),
    Named(NamedFrames),
}

/// The outcome of naming the frames of one file, or the leftovers.
pub(crate) struct NamedFrames {
    /// `None` for the leftovers.
    pub(crate) file: Option<FileId>,
    /// How many frames were asked about.
    pub(crate) asked: usize,
    /// Those for which there is something to store.
    pub(crate) frames: FrameTable,
    pub(crate) notes: Vec<Note>,
    /// The CPU time that it took.
    pub(crate) cost: Duration,
}
