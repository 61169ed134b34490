//! Holds the samples whose generated code is yet to be named.
//!
//! A JIT compiler lists its code in a perf map or a jitdump, but buffers what it writes. So such a
//! sample is held until its process has ended or the recording does, and is then named as of its own
//! time.

use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_profile::StackId;
use unspool_runtimes::{CodeLog, Lookup, Names};

use super::sample::InternedSample;
use super::stacks::Stacks;

/// Past this many, the samples are named from what has been written so far.
const MAX_SAMPLES: usize = 1 << 20;

/// The samples of one process.
struct Batch {
    log: CodeLog,
    samples: Vec<InternedSample>,
}

#[derive(Default)]
pub(super) struct Unnamed {
    /// By [`CodeLog::id`].
    batches: FxHashMap<usize, Batch>,
    samples: usize,
}

/// Which samples to let go.
#[derive(Clone, Copy)]
pub(super) enum Release {
    /// Those of the processes that have ended.
    Ended,
    /// All, after reading their processes' files until this time at the latest.
    AllBy(Instant),
}

impl Unnamed {
    /// Holds a sample of the process that writes `log`.
    pub(super) fn hold(&mut self, log: CodeLog, sample: InternedSample) {
        let batch = self.batches.entry(log.id()).or_insert_with(|| Batch {
            log,
            samples: Vec::new(),
        });
        batch.samples.push(sample);
        self.samples += 1;
    }

    /// Names some samples, and moves them to `named`.
    pub(super) fn release(
        &mut self,
        release: Release,
        stacks: &mut Stacks,
        names: &mut Names,
        named: &mut Vec<InternedSample>,
    ) {
        let deadline = match release {
            Release::Ended => None,
            Release::AllBy(deadline) => Some(deadline),
        };
        let takes_all = deadline.is_some() || self.samples > MAX_SAMPLES;
        for (_, mut batch) in self
            .batches
            .extract_if(|_, batch| takes_all || batch.log.is_closed())
        {
            let wanted = unnamed_code_of(&batch.samples, stacks);
            batch.log.look_up(&wanted, deadline, names, |lookup| {
                rename(&mut batch.samples, lookup, stacks);
            });
            self.samples -= batch.samples.len();
            named.append(&mut batch.samples);
        }
    }
}

/// Each piece of code that `samples` have no name for, once and in order.
fn unnamed_code_of(samples: &[InternedSample], stacks: &Stacks) -> Vec<u64> {
    let distinct: FxHashSet<StackId> = samples.iter().map(|sample| sample.stack).collect();
    let mut unnamed = FxHashSet::default();
    for stack in distinct {
        for &frame in &stacks.get(stack).frames {
            if let Some(code) = stacks.unnamed_code(frame) {
                unnamed.insert(code);
            }
        }
    }
    let mut unnamed = Vec::from_iter(unnamed);
    unnamed.sort_unstable();
    unnamed
}

fn rename(samples: &mut [InternedSample], lookup: &mut Lookup<'_>, stacks: &mut Stacks) {
    // Most addresses hold the same code for good, and a stack of those is renamed only once.
    let mut renamed_for_good = FxHashMap::default();
    for sample in samples {
        if let Some(&renamed) = renamed_for_good.get(&sample.stack) {
            sample.stack = renamed;
            continue;
        }
        let mut depends_on_time = false;
        let renamed = stacks.with_names(sample.stack, |code| {
            depends_on_time |= lookup.depends_on_time(code);
            lookup.name(code, sample.time)
        });
        if !depends_on_time {
            renamed_for_good.insert(sample.stack, renamed);
        }
        sample.stack = renamed;
    }
}
