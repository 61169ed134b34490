//! What every section of the benchmark is given.

use std::path::PathBuf;
use std::time::Duration;

use crate::workloads::{ALL, Workloads};

pub(crate) struct Bench {
    /// The binary that is measured.
    pub(crate) unspool: PathBuf,
    /// How often each figure is measured.
    pub(crate) repeats: usize,
    /// The rows that the user has chosen; none stands for all.
    pub(crate) only: Vec<String>,
    /// How long to measure for after a warm-up, if the user has said.
    pub(crate) window: Option<Duration>,
    pub(crate) workloads: Workloads,
}

impl Bench {
    /// Whether the user has asked for the row with this name.
    pub(crate) fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|choice| chooses(choice, name))
    }

    /// The window that the user has asked for, or else `usual`, rounded up to whole `periods`.
    pub(crate) fn window(&self, usual: Duration, period: Duration) -> Duration {
        let periods = self.window.unwrap_or(usual).div_duration_f64(period);
        period * (periods.ceil() as u32).max(1)
    }
}

/// The whole name of a workload chooses that alone, so that `chain of 32` does not bring
/// `cold chain of 32`. Other text chooses every name that contains it.
fn chooses(choice: &str, name: &str) -> bool {
    let is_whole_name = ALL
        .iter()
        .any(|(known, _)| known.eq_ignore_ascii_case(choice));
    if is_whole_name {
        name.eq_ignore_ascii_case(choice)
    } else {
        name.to_lowercase().contains(&choice.to_lowercase())
    }
}
