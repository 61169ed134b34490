//! The store as it was at one moment, whichever version it had then.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::SystemTime;

use rusqlite::{Connection, Transaction};
use unspool_profile::{Labels, Measure};

use crate::clock::from_microseconds;
use crate::error::{Error, Result};
use crate::query::{PID, THREAD};
use crate::schema::{SAMPLES, Version};

/// A query may name these even if no process has had them.
const USUAL_LABELS: [&str; 11] = [
    "host",
    "executable",
    THREAD,
    PID,
    "cgroup",
    "unit",
    "container_id",
    "pod_uid",
    "container",
    "pod",
    "namespace",
];

/// A row of the table `measures`.
pub(super) struct StoredMeasure {
    pub(super) id: i64,
    pub(super) measure: Measure,
}

pub(super) struct Snapshot<'a> {
    pub(super) transaction: Transaction<'a>,
    /// It is read for each snapshot, since an agent may migrate a store that a reader has open.
    pub(super) version: Version,
}

impl<'a> Snapshot<'a> {
    pub(super) fn take(connection: &'a Connection) -> Result<Self> {
        let transaction = connection.unchecked_transaction()?;
        let version = Version::of(&transaction)?.ok_or(Error::Absent)?;
        Ok(Self {
            transaction,
            version,
        })
    }

    pub(super) fn span(&self) -> Result<Option<Range<SystemTime>>> {
        let select = "SELECT (SELECT start FROM intervals ORDER BY end LIMIT 1),
                             (SELECT max(end) FROM intervals)";
        match self
            .transaction
            .query_row(select, [], |row| row.try_into())?
        {
            (Some(start), Some(end)) => Ok(Some(from_microseconds(start)..from_microseconds(end))),
            _ => Ok(None),
        }
    }

    pub(super) fn measures(&self) -> Result<Vec<StoredMeasure>> {
        if self.version == Version::One {
            return Ok(vec![StoredMeasure {
                id: SAMPLES,
                measure: Measure::samples(),
            }]);
        }
        let select = "SELECT id, name, unit FROM measures ORDER BY id";
        let mut statement = self.transaction.prepare(select)?;
        let mut rows = statement.query([])?;
        let mut measures = Vec::new();
        while let Some(row) = rows.next()? {
            let measure = Measure {
                name: row.get(1)?,
                unit: row.get(2)?,
            };
            measures.push(StoredMeasure {
                id: row.get(0)?,
                measure,
            });
        }
        Ok(measures)
    }

    pub(super) fn measure_id(&self, wanted: &Measure) -> Result<i64> {
        let describe = |measure: &Measure| format!("{} ({})", measure.name, measure.unit);
        let mut known = Vec::new();
        for row in self.measures()? {
            if row.measure == *wanted {
                return Ok(row.id);
            }
            known.push(describe(&row.measure));
        }
        Err(Error::UnknownMeasure {
            name: describe(wanted),
            known,
        })
    }

    /// A row of the table `label_sets`.
    pub(super) fn label_set(&self, id: u64) -> Result<Labels> {
        let select = "SELECT labels FROM label_sets WHERE id = ?";
        let mut statement = self.transaction.prepare_cached(select)?;
        let json: String = statement.query_row([id as i64], |row| row.get(0))?;
        serde_json::from_str(&json)
            .map_err(|error| Error::Damaged(format!("label set {id}: {error}")))
    }

    /// Fails if nothing in the store has one of these labels, since its name is likely mistyped.
    pub(super) fn check_labels<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<()> {
        let mut unusual: Vec<&str> = names.into_iter().collect();
        unusual.retain(|name| !USUAL_LABELS.contains(name));
        if unusual.is_empty() {
            return Ok(());
        }
        let known = self.label_names()?;
        match unusual.into_iter().find(|&name| !known.contains(name)) {
            Some(name) => Err(Error::UnknownLabel {
                name: name.into(),
                known: known.into_iter().collect(),
            }),
            None => Ok(()),
        }
    }

    fn label_names(&self) -> Result<BTreeSet<String>> {
        let select = match self.version {
            Version::One => "SELECT DISTINCT key FROM label_sets, json_each(labels)",
            Version::Two => {
                "SELECT key FROM label_sets, json_each(labels)
                 UNION SELECT value FROM sample_labels, json_each(names)"
            }
        };
        let mut names = BTreeSet::from(USUAL_LABELS.map(String::from));
        let mut statement = self.transaction.prepare(select)?;
        for name in statement.query_map([], |row| row.get(0))? {
            names.insert(name?);
        }
        Ok(names)
    }
}
