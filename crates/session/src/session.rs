//! A recording in progress: the sampler, and the tally that its samples go into.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use unspool_linux::error::Result;
use unspool_linux::target::Target;
use unspool_profile::Measure;
use unspool_sampler::{Options, Recorder, Recording, Stopping, Woken};

use crate::heap::{Part, add_heap};
use crate::measures::Measures;
use crate::tally::{Tally, Totals};

/// Samples a target, and adds the samples up.
pub struct Session {
    recorder: Recorder,
    measures: Measures,
    tally: Tally,
    /// When the timeline starts, while one is kept.
    timeline_start: Option<u64>,
}

/// The totals of a recording, or of a part of one, for [`assemble`](crate::assemble).
pub struct TalliedRecording {
    /// The threads, stacks and files that the totals are of, with the sampler's counts and notes.
    pub recording: Recording,
    pub(crate) measures: Measures,
    pub(crate) totals: Totals,
}

impl TalliedRecording {
    fn new(
        recording: Recording,
        measures: Measures,
        tally: Tally,
        part: Part,
        timeline_start: Option<u64>,
    ) -> Self {
        let mut totals = tally.finish();
        if let Some(heap) = &recording.heap {
            add_heap(
                &mut totals,
                measures.meters.len(),
                heap,
                part,
                timeline_start,
            );
        }
        Self {
            recording,
            measures,
            totals,
        }
    }
}

/// Takes one stack of every thread of `pids`. Each counts 1.
pub fn dump(pids: &[u32], options: &Options, stopping: Stopping) -> Result<TalliedRecording> {
    let (samples, recording) = unspool_sampler::dump(pids, options, stopping)?;
    let measures = Measures::of_dump();
    let mut tally = Tally::new(measures.meters.clone());
    for sample in &samples {
        tally.tally(sample);
    }
    Ok(TalliedRecording::new(
        recording,
        measures,
        tally,
        Part::Last,
        None,
    ))
}

impl Session {
    /// Starts sampling. A command that is the target is to be released afterwards.
    pub fn start(options: &Options, target: &Target<'_>) -> Result<Self> {
        let measures = Measures::of(options);
        Ok(Self {
            recorder: Recorder::start(options, target)?,
            tally: Tally::new(measures.meters.clone()),
            measures,
            timeline_start: None,
        })
    }

    /// Has it also keep when each sample was taken, until the first [`Session::take`].
    pub fn keep_timeline(&mut self) {
        self.tally.keep_timeline(self.recorder.started_at());
        self.timeline_start = Some(self.recorder.started_at());
    }

    /// The sampler, which knows the processes and the counts so far.
    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// The default measure of its profiles.
    pub fn measure(&self) -> Measure {
        let (mut all, default) = self.measures.all();
        all.swap_remove(default.index())
    }

    /// See [`Recorder::take_urgent_notes`].
    pub fn take_urgent_notes(&mut self) -> Vec<String> {
        self.recorder.take_urgent_notes()
    }

    /// Waits for samples, for `timeout`, or for `interrupt` to be readable, and tallies what has
    /// come. The next call must follow at once, or the kernel's buffers may fill.
    pub fn poll(&mut self, timeout: Duration, interrupt: BorrowedFd<'_>) -> Result<Woken> {
        self.recorder
            .poll(timeout, Some(interrupt), |sample| self.tally.tally(&sample))
    }

    /// Ends one part of the recording and starts the next.
    pub fn take(&mut self) -> Result<TalliedRecording> {
        let recording = self.recorder.take(|sample| self.tally.tally(&sample))?;
        let next = Tally::new(self.measures.meters.clone());
        let tally = std::mem::replace(&mut self.tally, next);
        let start = self.timeline_start.take();
        Ok(TalliedRecording::new(
            recording,
            self.measures.clone(),
            tally,
            Part::Interval,
            start,
        ))
    }

    /// Stops sampling.
    pub fn finish(mut self) -> Result<TalliedRecording> {
        let recording = self.recorder.finish(|sample| self.tally.tally(&sample))?;
        Ok(TalliedRecording::new(
            recording,
            self.measures,
            self.tally,
            Part::Last,
            self.timeline_start,
        ))
    }
}
