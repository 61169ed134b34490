//! The questions that a store answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use unspool_profile::Measure;

use super::merge::{self, Merged};
use super::scan::Scan;
use super::series::{self, Series};
use super::shares::{self, Share};
use super::snapshot::Snapshot;
use crate::connect::ReadOnly;
use crate::error::Result;
use crate::query::Query;

/// A store, open for queries.
///
/// Most measures add up over the intervals of a range. A [level](Measure::is_level), such as the
/// memory in use, does not: its value for a range is that of the last interval in the range.
pub struct Reader(ReadOnly);

impl Reader {
    /// Opens the store in `folder`. One of an older version is read as it is.
    pub fn open(folder: &Path) -> Result<Self> {
        ReadOnly::open(folder).map(Self)
    }

    /// From the start of the first interval to the end of the last.
    pub fn span(&self) -> Result<Option<Range<SystemTime>>> {
        self.read(|snapshot| snapshot.span())
    }

    /// The measures that a query can ask for.
    pub fn measures(&self) -> Result<Vec<Measure>> {
        let stored = self.read(|snapshot| snapshot.measures())?;
        Ok(stored.into_iter().map(|row| row.measure).collect())
    }

    /// The samples that `query` wants, as one profile.
    pub fn profile(&self, query: &Query) -> Result<Merged> {
        self.read(|snapshot| merge::run(Scan::new(snapshot, query)?))
    }

    /// Every label of the samples that `query` wants, with its values, busiest first.
    pub fn labels(&self, query: &Query) -> Result<BTreeMap<String, Vec<Share>>> {
        self.read(|snapshot| shares::by_label(Scan::new(snapshot, query)?))
    }

    /// What `query` wants in at most about `steps` steps, for the `shown` busiest values of
    /// `label`.
    pub fn series(&self, query: &Query, label: &str, steps: u32, shown: usize) -> Result<Series> {
        self.read(|snapshot| {
            let scan = Scan::new(snapshot, query)?;
            snapshot.check_labels([label])?;
            series::run(scan, label, steps, shown)
        })
    }

    fn read<T>(&self, read: impl FnOnce(&Snapshot<'_>) -> Result<T>) -> Result<T> {
        let result = Snapshot::take(&self.0.connection).and_then(|snapshot| read(&snapshot));
        // This error goes first, since a store that changes during a query can look damaged.
        self.0.check_consistent()?;
        result
    }
}
