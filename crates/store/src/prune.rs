//! Deletes the oldest intervals, and what only they used.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use crate::numbers::Numbers;
use crate::schema::to_microseconds;
use crate::{Result, Writer};

/// Sweeping reads the whole store, so it waits until this share of the intervals has gone, and a
/// store that is too large is made this much smaller than it may be.
const SLACK: u64 = 10;

/// How much a store keeps.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// An interval that ended longer ago is deleted.
    pub age: Duration,
    /// The size of the database, without its log.
    pub bytes: u64,
}

impl Writer {
    /// The size of the database, without its log.
    pub fn bytes(&self) -> Result<u64> {
        let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self
            .connection
            .prepare_cached(used)?
            .query_row([], |row| row.get::<_, i64>(0))? as u64)
    }

    /// Deletes what `retention` does not keep, but never the last interval for its size. Says how
    /// many intervals went.
    pub fn prune(&mut self, retention: Retention, now: SystemTime) -> Result<u64> {
        let oldest = now.checked_sub(retention.age).map_or(0, to_microseconds);
        let mut deleted = self.delete("SELECT id FROM intervals WHERE end <= ?", oldest)?;
        if deleted > 0 {
            // What an earlier writer left is not known.
            let unswept = self.unswept.map_or(u64::MAX, |before| before + deleted);
            self.unswept = Some(unswept);
            let span = "SELECT ifnull((SELECT max(id) FROM intervals) - (SELECT min(id) FROM intervals), 0)";
            if unswept
                >= self
                    .connection
                    .query_row(span, [], |row| row.get::<_, i64>(0))? as u64
                    / SLACK
            {
                self.sweep()?;
            }
        }
        let mut goal = retention.bytes;
        while let Some(size) = Some(self.bytes()?).filter(|&size| size > goal) {
            goal = retention.bytes - retention.bytes / SLACK;
            let count: i64 =
                self.connection
                    .query_row("SELECT count(*) FROM intervals", [], |row| row.get(0))?;
            let share = ((size - goal) as f64 / size as f64).max(0.5 / SLACK as f64);
            let excess = ((count as f64 * share).ceil() as i64).min(count - 1);
            if excess <= 0 {
                break;
            }
            deleted += self.delete("SELECT id FROM intervals ORDER BY id LIMIT ?", excess)?;
            self.sweep()?;
        }
        Ok(deleted)
    }

    fn delete(&mut self, select: &str, value: i64) -> Result<u64> {
        let transaction = self.connection.transaction()?;
        let delete = |table| {
            transaction
                .prepare_cached(&format!("DELETE FROM {table} WHERE id IN ({select})"))?
                .execute([value])
        };
        let deleted = delete("counts").and_then(|_| delete("intervals"))?;
        transaction.commit()?;
        Ok(deleted as u64)
    }

    fn sweep(&mut self) -> Result<()> {
        self.known.clear();
        let transaction = self.connection.transaction()?;
        let [
            mut label_sets,
            mut stacks,
            mut frames,
            mut mappings,
            mut functions,
        ] = <[Marks; 5]>::default();
        each_row(
            &transaction,
            "SELECT totals, counts FROM intervals JOIN counts USING (id)",
            |row| {
                let (mut totals, mut counts) = (list(row, 0)?, list(row, 1)?);
                while !totals.is_empty() {
                    label_sets.mark(totals.group()?.labels);
                    counts.part()?.each_stack(|stack, _| stacks.mark(stack))?;
                }
                Ok(())
            },
        )?;
        label_sets.sweep(&transaction, "label_sets", "", |_| Ok(()))?;
        stacks.sweep(&transaction, "stacks", ", frames", |row| {
            let mut ids = list(row, 1)?;
            while !ids.is_empty() {
                frames.mark(ids.take()?);
            }
            Ok(())
        })?;
        frames.sweep(&transaction, "frames", ", lines, mapping", |row| {
            mappings.mark(row.get::<_, i64>(2)? as u64);
            let mut lines = list(row, 1)?;
            while !lines.is_empty() {
                functions.mark(lines.take()?);
                lines.take()?;
            }
            Ok(())
        })?;
        mappings.sweep(&transaction, "mappings", "", |_| Ok(()))?;
        functions.sweep(&transaction, "functions", "", |_| Ok(()))?;
        // It frees a page with each step.
        each_row(&transaction, "PRAGMA incremental_vacuum", |_| Ok(()))?;
        transaction.commit()?;
        self.unswept = Some(0);
        // This gives the space back, as far as readers allow.
        each_row(&self.connection, "PRAGMA wal_checkpoint(PASSIVE)", |_| {
            Ok(())
        })
    }
}

/// A column that holds a list, or null for none.
pub(crate) fn list<'a>(row: &'a Row<'_>, column: usize) -> Result<Numbers<'a>> {
    Ok(Numbers(
        row.get_ref(column)?
            .as_blob_or_null()
            .map_err(rusqlite::Error::from)?
            .unwrap_or_default(),
    ))
}

fn each_row(
    connection: &Connection,
    select: &str,
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare(select)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

/// The ids in use in one table, 64 to a word.
#[derive(Default)]
struct Marks(FxHashMap<u64, u64>);

impl Marks {
    fn mark(&mut self, id: u64) {
        *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
    }

    /// Deletes the rows that are not marked, and passes the others to `keep`, with `columns` after
    /// their id.
    fn sweep(
        &self,
        connection: &Connection,
        table: &str,
        columns: &str,
        mut keep: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut unused = Vec::new();
        each_row(
            connection,
            &format!("SELECT id{columns} FROM {table}"),
            |row| {
                let id: i64 = row.get(0)?;
                if self
                    .0
                    .get(&(id as u64 / 64))
                    .is_some_and(|word| word >> (id as u64 % 64) & 1 != 0)
                {
                    return keep(row);
                }
                unused.push(id);
                Ok(())
            },
        )?;
        let mut delete = connection.prepare(&format!("DELETE FROM {table} WHERE id = ?"))?;
        Ok(unused
            .into_iter()
            .try_for_each(|id| delete.execute([id]).map(drop))?)
    }
}
