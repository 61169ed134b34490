//! Goes through the intervals in a query's range, and picks the groups of samples that it wants.

use std::ops::Range;
use std::rc::Rc;

use rusqlite::Row;
use unspool_profile::Labels;

use super::filter::{Filter, accepts_labels};
use super::snapshot::Snapshot;
use crate::clock::to_microseconds;
use crate::error::Result;
use crate::numbers::{Numbers, Total};
use crate::query::{Matcher, PID, Query};
use crate::sample_labels::{self, Label};
use crate::schema::Version;

/// How much of each group a scan reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// Only the sum of its values.
    Totals,
    /// Also its stacks, which are most of a store.
    Stacks,
}

/// One interval, in the query's measure.
pub(super) struct Interval<'a> {
    /// In microseconds.
    pub(super) times: Range<i64>,
    /// The nanoseconds of CPU time that a value of 1 stands for, or zero.
    pub(super) period: u64,
    pub(super) lost: u64,
    /// Those that the query wants.
    pub(super) groups: Vec<Group<'a>>,
}

impl Interval<'_> {
    /// A group's total in a unit that all intervals share, whatever their rates of sampling.
    pub(super) fn weight(&self, group: &Group<'_>) -> f64 {
        group.total.value as f64 * self.period.max(1) as f64
    }
}

/// The samples of an interval that differ only in their stacks.
pub(super) struct Group<'a> {
    pub(super) total: Total,
    /// With the thread's name.
    pub(super) thread_labels: Rc<Labels>,
    pub(super) sample_labels: Vec<Label<'a>>,
    /// Empty unless the scan is of [`Detail::Stacks`].
    pub(super) stacks: Numbers<'a>,
}

impl<'a> Group<'a> {
    /// The samples' own labels that a query can name. A profiled program chooses those names, so
    /// they give way to the labels that say which process and thread it is.
    pub(super) fn visible_sample_labels(&self) -> impl Iterator<Item = Label<'a>> {
        let is_hidden = |name| name == PID || self.thread_labels.contains_key(name);
        self.sample_labels
            .iter()
            .copied()
            .filter(move |label| !is_hidden(label.name))
    }

    pub(super) fn sample_label(&self, name: &str) -> Option<&'a str> {
        let label = self
            .visible_sample_labels()
            .find(|label| label.name == name)?;
        Some(label.value)
    }
}

/// A query under way. It may go through its intervals more than once.
pub(super) struct Scan<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) query: &'a Query,
    measure_id: i64,
    /// Which rows of the range are read, and in which order.
    order: &'static str,
    filter: Filter<'a>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(snapshot: &'a Snapshot<'a>, query: &'a Query) -> Result<Self> {
        snapshot.check_labels(query.matchers.iter().map(Matcher::label))?;
        Ok(Self {
            snapshot,
            query,
            measure_id: snapshot.measure_id(&query.measure)?,
            order: "ORDER BY end",
            filter: Filter::new(&query.matchers),
        })
    }

    /// Prepares for a sum over the whole range. Of a level, only the last interval then counts.
    pub(super) fn for_sum(mut self) -> Self {
        if self.query.measure.is_level() {
            self.order = "ORDER BY end DESC LIMIT 1";
        }
        self
    }

    /// Passes on each interval, in time order.
    pub(super) fn run(
        &mut self,
        detail: Detail,
        mut visit: impl FnMut(&Interval<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.snapshot.transaction.prepare(&self.select(detail))?;
        let since = self.query.since.map_or(0, to_microseconds);
        let until = self.query.until.map_or(i64::MAX, to_microseconds);
        let mut rows = statement.query([since, until])?;
        while let Some(row) = rows.next()? {
            let label_names = match row.get_ref(6)?.as_str_or_null()? {
                Some(json) => sample_labels::parse_names(json)?,
                None => Vec::new(),
            };
            let number = |column| row.get::<_, i64>(column).map(|number| number.max(0));
            visit(&Interval {
                times: number(0)?..number(1)?,
                period: number(2)? as u64,
                lost: number(3)? as u64,
                groups: self.wanted_groups(row, detail, &label_names)?,
            })?;
        }
        Ok(())
    }

    fn select(&self, detail: Detail) -> String {
        let counts = match detail {
            Detail::Totals => "NULL",
            Detail::Stacks => "(SELECT counts FROM counts WHERE counts.id = intervals.id)",
        };
        let Self {
            measure_id, order, ..
        } = self;
        match self.snapshot.version {
            Version::One => format!(
                "SELECT start, end, period, lost, totals, {counts}, NULL, NULL FROM intervals
                 WHERE end > ? AND start < ? {order}"
            ),
            Version::Two => format!(
                "SELECT start, end, period, lost, totals, {counts}, names, labels
                 FROM intervals LEFT JOIN sample_labels USING (id)
                 WHERE end > ? AND start < ? AND measure = {measure_id} {order}"
            ),
        }
    }

    fn wanted_groups<'r>(
        &mut self,
        row: &'r Row<'_>,
        detail: Detail,
        label_names: &'r [String],
    ) -> Result<Vec<Group<'r>>> {
        let mut totals = Numbers::in_column(row, 4)?;
        let mut counts = Numbers::in_column(row, 5)?;
        let mut labels = Numbers::in_column(row, 7)?;
        let mut groups = Vec::new();
        while !totals.is_empty() {
            let total = totals.take_total()?;
            let stacks = match detail {
                Detail::Totals => Numbers::default(),
                Detail::Stacks => counts.take_part()?,
            };
            let mut sample_labels = Vec::new();
            if !label_names.is_empty() {
                sample_labels = sample_labels::take(&mut labels, label_names)?;
            }

            if !self.filter.accepts_pid(total.pid) {
                continue;
            }
            let thread = self.filter.thread(self.snapshot, total.label_set)?;
            let is_wanted = if sample_labels.is_empty() {
                thread.is_accepted
            } else {
                accepts_labels(&self.query.matchers, &thread.labels, &sample_labels)
            };
            if is_wanted {
                groups.push(Group {
                    total,
                    thread_labels: Rc::clone(&thread.labels),
                    sample_labels,
                    stacks,
                });
            }
        }
        Ok(groups)
    }

    /// What a sum of [`Interval::weight`]s is divided by to give an amount: seconds for CPU
    /// samples, and the measure's own unit for any other.
    pub(super) fn weight_per_amount(&self) -> f64 {
        if self.query.measure.is_samples() {
            1e9
        } else {
            1.0
        }
    }
}
