//! How the agent tells its user what has happened.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

/// After this many different notes, [`ReportOnce`] passes no more on.
const MAX_NOTES: usize = 200;

/// Takes lines for the user, from any of the agent's threads.
#[derive(Clone)]
pub struct Reporter(Arc<dyn Fn(String) + Send + Sync>);

impl Reporter {
    /// `report` is called with each line.
    pub fn new(report: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Arc::new(report))
    }

    pub(crate) fn note(&self, line: impl Display) {
        (self.0)(line.to_string());
    }
}

/// Passes each note on only once, for those that every interval would repeat.
pub(crate) struct ReportOnce {
    reporter: Reporter,
    reported: BTreeSet<String>,
}

impl ReportOnce {
    pub(crate) fn new(reporter: Reporter) -> Self {
        Self {
            reporter,
            reported: BTreeSet::new(),
        }
    }

    pub(crate) fn note(&mut self, line: impl Display) {
        let line = line.to_string();
        if self.reported.len() < MAX_NOTES && self.reported.insert(line.clone()) {
            self.reporter.note(line);
        }
    }
}
