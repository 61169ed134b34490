//! Answers queries. Each sees the store as it was at one moment.

mod load;
mod profile;
mod series;

pub(crate) use load::unnamed;
pub use series::Series;

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use crate::numbers::{Group, Numbers};
use crate::prune::list;
use crate::schema::{self, from_microseconds, to_microseconds};
use crate::select::PID;
use crate::{Error, Labels, Matcher, Query, Result};

/// A query may name these even if no process has had them.
const USUAL_LABELS: [&str; 11] = [
    "host",
    "executable",
    "thread",
    PID,
    "cgroup",
    "unit",
    "container_id",
    "pod_uid",
    "container",
    "pod",
    "namespace",
];

/// A store, open for queries.
pub struct Reader(Connection);

impl Reader {
    /// Opens the store in `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        // Opening it here would drop the locks that this process's other connections hold.
        let path = schema::path_in(folder).and_then(|path| path.metadata().map(|_| path));
        let path = path.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Error::Absent,
            _ => error.into(),
        })?;
        schema::open_to_read(&path).map(Self)
    }

    /// From the start of the first interval to the end of the last.
    pub fn span(&self) -> Result<Option<Range<SystemTime>>> {
        let select = "SELECT (SELECT start FROM intervals ORDER BY end LIMIT 1), (SELECT max(end) FROM intervals)";
        let (start, end) = self.0.query_row(select, [], |row| {
            <(Option<i64>, Option<i64>)>::try_from(row)
        })?;
        Ok(start
            .zip(end)
            .map(|(start, end)| from_microseconds(start)..from_microseconds(end)))
    }

    fn scan<'a>(&'a self, query: &'a Query, more_labels: &[&str]) -> Result<Scan<'a>> {
        let transaction = self.0.unchecked_transaction()?;
        let mut unusual = query
            .matchers
            .iter()
            .map(Matcher::label)
            .chain(more_labels.iter().copied());
        if unusual.clone().any(|label| !USUAL_LABELS.contains(&label)) {
            let mut keys =
                transaction.prepare("SELECT DISTINCT key FROM label_sets, json_each(labels)")?;
            let mut known: BTreeSet<String> = keys
                .query_map([], |row| row.get(0))?
                .collect::<rusqlite::Result<_>>()?;
            known.extend(USUAL_LABELS.map(String::from));
            if let Some(label) = unusual.find(|label| !known.contains(*label)) {
                return Err(Error::UnknownLabel(
                    label.into(),
                    Vec::from_iter(known).join(", "),
                ));
            }
        }
        let tests_pid = query.matchers.iter().any(|matcher| matcher.label() == PID);
        Ok(Scan {
            transaction,
            query,
            tests_pid,
            label_sets: FxHashMap::default(),
            pids: FxHashMap::default(),
        })
    }
}

/// One interval's row.
struct Interval<'a> {
    /// In microseconds.
    times: Range<i64>,
    period: u64,
    lost: u64,
    totals: Numbers<'a>,
    counts: Numbers<'a>,
}

impl<'a> Interval<'a> {
    fn of(row: &'a Row<'_>) -> Result<Self> {
        let number = |column| Ok::<_, Error>(row.get::<_, i64>(column)?.max(0));
        let (period, lost) = (number(2)?.max(1) as u64, number(3)? as u64);
        Ok(Self {
            times: number(0)?..number(1)?,
            period,
            lost,
            totals: list(row, 4)?,
            counts: list(row, 5)?,
        })
    }
}

/// A query under way.
struct Scan<'a> {
    transaction: rusqlite::Transaction<'a>,
    query: &'a Query,
    tests_pid: bool,
    /// `None` for those that the query rejects.
    label_sets: FxHashMap<u64, Option<Rc<Labels>>>,
    pids: FxHashMap<u32, bool>,
}

impl Scan<'_> {
    /// Passes on each interval in the range, in time order, with the groups that the query wants,
    /// and if asked for, their counts.
    fn run(
        &mut self,
        with_counts: bool,
        mut visit: impl FnMut(&Interval<'_>, Vec<Wanted<'_>>) -> Result<()>,
    ) -> Result<()> {
        let Self {
            transaction,
            query,
            tests_pid,
            label_sets,
            pids,
        } = self;
        let counts = if with_counts {
            "(SELECT counts FROM counts WHERE counts.id = intervals.id)"
        } else {
            "NULL"
        };
        let select = format!(
            "SELECT start, end, period, lost, totals, {counts} FROM intervals WHERE end > ? AND start < ? ORDER BY end"
        );
        let mut statement = transaction.prepare(&select)?;
        let mut rows = statement.query([
            query.since.map_or(0, to_microseconds),
            query.until.map_or(i64::MAX, to_microseconds),
        ])?;
        while let Some(row) = rows.next()? {
            let (mut interval, mut wanted) = (Interval::of(row)?, Vec::new());
            while !interval.totals.is_empty() {
                let group = interval.totals.group()?;
                let counts = if with_counts {
                    interval.counts.part()?
                } else {
                    Numbers(&[])
                };
                if let Entry::Vacant(place) = label_sets.entry(group.labels) {
                    let labels = load::labels(transaction, group.labels)?;
                    let value_of = |name: &str| {
                        (name != PID).then(|| labels.get(name).map_or("", String::as_str))
                    };
                    place.insert(
                        Matcher::accept(&query.matchers, value_of).then(|| labels.clone().into()),
                    );
                }
                let has_pid = !*tests_pid
                    || *pids.entry(group.pid).or_insert_with(|| {
                        let text = group.pid.to_string();
                        Matcher::accept(&query.matchers, |name| (name == PID).then_some(&text[..]))
                    });
                wanted.extend(label_sets[&group.labels].clone().filter(|_| has_pid).map(
                    |labels| Wanted {
                        group,
                        labels,
                        counts,
                    },
                ));
            }
            visit(&interval, wanted)?;
        }
        Ok(())
    }
}

/// A group that a query wants.
struct Wanted<'a> {
    group: Group,
    labels: Rc<Labels>,
    counts: Numbers<'a>,
}
