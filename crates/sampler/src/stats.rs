//! What became of every sample.

use std::collections::BTreeMap;

use unspool_unwind::End;

use crate::heap::HeapStats;

/// Counts for one recording. Each sample is `complete`, `truncated` or has `no_user_stack`; each
/// with a user stack was walked in the kernel or in user space.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Samples in the profile. With waits, these and the counts below are of the stacks that were
    /// taken.
    pub samples: u64,
    /// Those whose stack reaches its root.
    pub complete: u64,
    /// Those whose stack does not, by reason.
    pub truncated: BTreeMap<&'static str, u64>,
    /// Those of a kernel thread, or of a task inside exec or exit.
    pub no_user_stack: u64,
    /// Those that the kernel walker finished.
    pub walked_in_kernel: u64,
    /// Those that the user walker finished.
    pub walked_in_user: u64,
    /// Those with a step that rests on a frame pointer or on instructions, not on unwind
    /// information.
    pub inferred: u64,
    /// Those whose interpreter's frames could not be read or placed, and which show its native
    /// frames instead.
    pub interpreter_unread: u64,
    /// Samples that are not in the profile: full rings, throttling, missed BPF runs.
    pub lost: u64,
    /// The waits whose time is in the profile.
    pub waits: u64,
    /// Those of them that had no stack taken, and were given that of a like one, or none.
    pub waits_estimated: u64,
    /// Of the heap, if that is recorded. Beside CPU time, its samples are in none of the other counts.
    pub heap: Option<HeapStats>,
    /// How many samples the targets' CPU time called for, where that is known.
    pub due: Option<u64>,
    /// How many more its clock called for while a hypervisor had taken the CPU away, where `due` is
    /// known.
    pub stolen: Option<u64>,
    /// Samples that both walkers walked, and those on which they differed.
    pub cross_checked: u64,
    /// See [`Stats::cross_checked`].
    pub cross_check_failures: u64,
    /// How many tables were built, and how many of those were evicted.
    pub tables_built: u64,
    /// See [`Stats::tables_built`].
    pub tables_evicted: u64,
    /// The instructions that the verifier went through for the kernel walker, if it runs and the
    /// kernel says.
    pub verified_instructions: Option<u32>,
}

/// Which walker brought a walk to its end.
#[derive(Clone, Copy)]
pub(crate) enum FinishedBy {
    KernelWalker,
    UserWalker,
}

impl Stats {
    /// Counts a sample whose user stack came to this `end`.
    pub(crate) fn count(&mut self, end: End, walker: FinishedBy) {
        self.samples += 1;
        match end {
            End::Root => self.complete += 1,
            End::Cut(cut) => *self.truncated.entry(cut.reason()).or_default() += 1,
        }
        match walker {
            FinishedBy::KernelWalker => self.walked_in_kernel += 1,
            FinishedBy::UserWalker => self.walked_in_user += 1,
        }
    }

    pub(crate) fn count_without_user_stack(&mut self) {
        self.samples += 1;
        self.no_user_stack += 1;
    }
}
