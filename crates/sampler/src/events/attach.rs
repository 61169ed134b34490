//! Attaches to running processes and their descendants, while they go on forking.
//!
//! Events that see the whole machine report every fork from before the processes are listed, so one
//! listing is enough. Events that follow threads are opened one thread at a time, and a task that
//! is born meanwhile may have inherited all, some or none of them. Nothing tells which. So it gets
//! events of its own too, and [`crate::events::duplicates`] drops what then comes twice.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use nix::libc;
use unspool_linux::error::{Context, Result};
use unspool_linux::perf::Scope;
use unspool_linux::target::{Orphans, Target, descendants, explain_refusal};

use crate::events::sources::Sources;
use crate::options::Options;

/// Each round finds the children that were born in the one before. A parent that forks without a
/// pause has new ones every time, but they inherit its events.
const ROUNDS: usize = 3;

/// A child inherits events early in `fork` and appears in `/proc` late, after its parent's page
/// tables are copied. One that was between the two while we attached is found by a last round, this
/// much later.
const SLOWEST_FORK: Duration = Duration::from_millis(200);

/// The processes that a recording has attached to.
pub(crate) struct Attachment {
    /// Those that the user has named.
    named: Vec<u32>,
    takes_descendants: bool,
    orphans: Option<Orphans>,
    /// Those that are sampled, named or not.
    covered: BTreeSet<u32>,
    /// Descendants that we may not sample.
    refused: BTreeSet<u32>,
    /// When the last round is due, if it is yet to come.
    last_round_at: Option<Instant>,
}

impl Attachment {
    /// Extends `sources`, which were opened for the `named` processes, to their new threads and
    /// their descendants.
    pub(crate) fn start(named: &[u32], options: &Options, sources: &mut Sources) -> Result<Self> {
        let mut attachment = Self {
            named: named.to_vec(),
            takes_descendants: options.takes_descendants,
            orphans: options.orphans.clone(),
            covered: named.iter().copied().collect(),
            refused: BTreeSet::new(),
            last_round_at: None,
        };
        for _ in 0..ROUNDS {
            if attachment.round(sources)? == 0 {
                break;
            }
        }
        if matches!(sources.scope, Scope::Threads(_)) {
            attachment.last_round_at = Some(Instant::now() + SLOWEST_FORK);
        }
        Ok(attachment)
    }

    pub(crate) fn pids(&self) -> impl Iterator<Item = u32> {
        self.covered.iter().copied()
    }

    pub(crate) fn descendant_count(&self) -> usize {
        self.covered
            .iter()
            .filter(|pid| !self.named.contains(pid))
            .count()
    }

    /// What the user should know of descendants that are left out.
    pub(crate) fn note(&self) -> Option<String> {
        let example = self.refused.first()?;
        Some(format!(
            "descendants that belong to another user or are protected are left out ({} of them, \
             such as pid {example}); run with sudo",
            self.refused.len()
        ))
    }

    /// How long until [`Attachment::catch_up`] has work to do.
    pub(crate) fn longest_sleep(&self) -> Duration {
        match self.last_round_at {
            Some(time) => time.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    /// Makes the last round, once it is due.
    pub(crate) fn catch_up(&mut self, sources: &mut Sources) -> Result<()> {
        if self
            .last_round_at
            .is_some_and(|time| time <= Instant::now())
        {
            self.last_round_at = None;
            self.round(sources)?;
        }
        Ok(())
    }

    /// Lists the processes and covers each. Gives the number of threads that got events.
    fn round(&mut self, sources: &mut Sources) -> Result<usize> {
        let mut pids = self.named.clone();
        if self.takes_descendants {
            pids.extend(descendants(&self.named));
            // These come second, since a descendant may be orphaned meanwhile.
            pids.extend(self.orphans.iter().flat_map(Orphans::running));
        }
        let mut new_threads = 0;
        for pid in pids {
            match sources.cover_process(pid) {
                Ok(count) => {
                    new_threads += count;
                    self.covered.insert(pid);
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.refused.insert(pid);
                }
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    let cause = explain_refusal(&error, &Target::Pids(vec![pid]));
                    return Err(cause).cannot(format_args!("sample pid {pid}"));
                }
                Err(error) => return Err(error).cannot(format_args!("sample pid {pid}")),
            }
        }
        Ok(new_threads)
    }
}
