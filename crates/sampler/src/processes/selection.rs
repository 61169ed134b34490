//! Describes processes, and leaves out those that the user's filter rejects.

use unspool_linux::bpf::Publisher;

use super::description::{Described, Filter};

/// Excluded processes are looked at again every so many nanoseconds, since they may have been moved
/// to another cgroup.
const BETWEEN_REVIEWS: u64 = 60_000_000_000;

pub(super) struct Selection {
    /// Without this, descriptions stay blank and nothing is left out.
    pub(super) describes: bool,
    pub(super) filter: Option<Filter>,
    pub(super) reviewed_at: u64,
}

impl Selection {
    /// Reads what `pid` is, unless that is fresh, and tells the kernel walker whether the filter
    /// wants it.
    pub(super) fn describe(
        &self,
        pid: u32,
        described: &mut Described,
        publisher: Option<&Publisher>,
    ) {
        if !self.describes || described.is_fresh || described.awaits_executable {
            return;
        }
        described.refresh(pid);
        if let Some(Filter(is_wanted)) = &self.filter {
            described.is_excluded = !is_wanted(pid, &described.description);
            if let Some(publisher) = publisher {
                if described.is_excluded {
                    publisher.add_exclusion(pid);
                } else {
                    publisher.remove_exclusion(pid);
                }
            }
        }
    }

    /// Whether the samples of a process count. Under a filter, those from the start of an exec do
    /// not, since it cannot yet be told what the process is.
    pub(super) fn admits(&self, described: &Described) -> bool {
        self.filter.is_none() || !(described.is_excluded || described.awaits_executable)
    }

    /// Whether it is time to look at the excluded processes again. If so, the next time is set.
    pub(super) fn begin_review(&mut self, now: u64) -> bool {
        if self.filter.is_none() || now <= self.reviewed_at + BETWEEN_REVIEWS {
            return false;
        }
        self.reviewed_at = now;
        true
    }
}
