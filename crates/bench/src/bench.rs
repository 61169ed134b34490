//! What every section of the benchmark is given.

use std::path::PathBuf;

use crate::workloads::Workloads;

pub(crate) struct Bench {
    /// The binary that is measured.
    pub(crate) unspool: PathBuf,
    /// How often each figure is measured.
    pub(crate) repeats: usize,
    /// Only workloads whose name contains this are run.
    pub(crate) only: String,
    pub(crate) workloads: Workloads,
}

impl Bench {
    /// Whether the user has asked for the workload with this name.
    pub(crate) fn wants(&self, name: &str) -> bool {
        name.contains(&self.only)
    }
}
