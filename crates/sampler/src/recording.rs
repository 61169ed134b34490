//! What a recording leaves, besides its samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use unspool_profile::{LabelSets, Thread};
use unspool_runtimes::Name;
use unspool_unwind::Cut;

use crate::files::{FileId, SampledFile};
use crate::heap::HeapTotals;
use crate::pipeline::{Crash, Location, Pipeline, Stack};
use crate::processes::Description;
use crate::stats::Stats;

/// What the ids in the samples of a recording, or of a part of one, stand for.
#[non_exhaustive]
pub struct Recording {
    /// By [`crate::Sample::thread`].
    pub threads: Vec<Thread>,
    /// Of the process of each thread; blank without [`crate::Options::describes`].
    pub descriptions: Vec<Arc<Description>>,
    /// By [`crate::Sample::stack`]. Some may be no sample's.
    pub stacks: Vec<Stack>,
    /// By [`crate::Sample::labels`].
    pub label_sets: LabelSets,
    /// By the ids in [`Stack::frames`].
    pub locations: Vec<Location>,
    /// By the ids in [`Location::Named`].
    pub names: Vec<Name>,
    /// Those of the locations, and others that walks have entered.
    pub files: BTreeMap<FileId, SampledFile>,
    /// With [`crate::Options::heap`].
    pub heap: Option<HeapTotals>,
    /// The last crash among the targets, with [`crate::Options::sees_crashes`] and the kernel walker.
    pub crash: Option<Crash>,
    /// What became of every sample since the recording began.
    pub stats: Stats,
    /// What the user should know of how it went.
    pub notes: Vec<String>,
}

impl Recording {
    /// Takes what the ids in the samples that `pipeline` has given out stand for.
    pub(crate) fn take_from(
        pipeline: &mut Pipeline,
        now: u64,
        stats: Stats,
        mut notes: Vec<String>,
    ) -> Self {
        let part = pipeline.take_part(now);
        pipeline.files.retire(now);
        notes.extend(part.notes);
        let mut threads = Vec::new();
        let mut descriptions = Vec::new();
        for sampled in part.threads {
            threads.push(sampled.thread);
            descriptions.push(sampled.description);
        }
        Self {
            crash: pipeline.crash.take(),
            threads,
            descriptions,
            stacks: part.stacks,
            label_sets: part.label_sets,
            locations: part.locations,
            names: part.names,
            files: part.files,
            heap: part.heap,
            stats,
            notes,
        }
    }

    /// Tells the user if more memory would have made the recording cheaper or its stacks whole.
    pub(crate) fn note_lack_of_memory(&mut self) {
        let stats = &self.stats;
        if stats.tables_evicted > 0 && stats.tables_built > 2 * self.files.len() as u64 {
            self.notes.push(format!(
                "tables were evicted {} times, and built again; raise --memory-limit",
                stats.tables_evicted
            ));
        }
        let overloaded = stats.truncated.get(Cut::Overloaded.reason());
        if overloaded.is_some_and(|&count| 100 * count > stats.samples) {
            self.notes.push(
                "samples had no room to wait for their tables; raise --memory-limit or lower -F"
                    .into(),
            );
        }
    }
}
