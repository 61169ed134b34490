//! Attaches to running processes and their descendants, while they go on forking.
//!
//! Events that see the whole machine report every fork from before the processes are listed, so one
//! listing is enough. Events that follow threads are opened one thread at a time, and a task that
//! is born meanwhile may have inherited all, some or none of them. Nothing tells which. So it gets
//! events of its own too, and [`crate::events::duplicates`] drops what then comes twice.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use crate::events::sources::Sources;
use unspool_linux::error::{Context, Result};
use unspool_linux::perf::Scope;
use unspool_linux::target::descendants;

/// Each round finds the children that were born in the one before. A parent that forks without a
/// pause has new ones every time, but they inherit its events.
const ROUNDS: usize = 3;

/// A child inherits events early in `fork` and appears in `/proc` late, after its parent's page
/// tables are copied. One that was between the two while we attached is found by a last round, this
/// much later.
const SLOWEST_FORK: Duration = Duration::from_millis(200);

pub(crate) struct Attachment {
    named: Vec<u32>,
    takes_descendants: bool,
    covered: BTreeSet<u32>,
    /// Descendants that we may not sample.
    refused: BTreeSet<u32>,
    last_round_at: Option<Instant>,
}

impl Attachment {
    /// `sources` already cover the processes that are `named`.
    pub(crate) fn start(
        named: &[u32],
        options: &crate::Options,
        sources: &mut Sources,
    ) -> Result<Self> {
        let mut attachment = Self {
            named: named.to_vec(),
            takes_descendants: options.takes_descendants,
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
            "descendants that belong to another user or are protected are left out ({} of them, such as pid \
             {example}); run with sudo",
            self.refused.len()
        ))
    }

    /// How long until [`Attachment::catch_up`] has work to do.
    pub(crate) fn longest_sleep(&self) -> Duration {
        self.last_round_at.map_or(Duration::MAX, |time| {
            time.saturating_duration_since(Instant::now())
        })
    }

    pub(crate) fn catch_up(&mut self, sources: &mut Sources) -> Result<()> {
        if self
            .last_round_at
            .take_if(|time| *time <= Instant::now())
            .is_some()
        {
            self.round(sources)?;
        }
        Ok(())
    }

    /// Gives the number of threads for which it opened events.
    fn round(&mut self, sources: &mut Sources) -> Result<usize> {
        let mut pids = self.named.clone();
        if self.takes_descendants {
            pids.extend(descendants(&self.named));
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
                    return Err("each thread needs two descriptors per CPU; raise `ulimit -n`, or run with sudo")
                        .cannot(format_args!("sample pid {pid}"));
                }
                Err(error) => return Err(error).cannot(format_args!("sample pid {pid}")),
            }
        }
        Ok(new_threads)
    }
}
