//! Deletes the oldest intervals, by their age and by the store's size.

use std::time::{Duration, SystemTime};

use rusqlite::Connection;

use super::shared_rows::IdCache;
use super::sweep::sweep;
use crate::clock::to_microseconds;
use crate::error::Result;

/// A sweep reads the whole store, so it must be rare. It waits until 1/`SLACK` of the intervals
/// have been deleted, and a store that is too large is cut to 1/`SLACK` below its limit.
const SLACK: u64 = 10;

/// The rows of the intervals that had ended by a time.
const ENDED_BY: &str = "SELECT id FROM intervals WHERE end <= ?";
/// As many of the oldest rows as the parameter says, and the rows that the same intervals have for
/// other measures. The last interval is never among them.
const OLDEST: &str = "
    SELECT id FROM intervals
    WHERE (end, start) IN (SELECT end, start FROM intervals ORDER BY id LIMIT ?)
    AND (end, start) != (SELECT end, start FROM intervals ORDER BY id DESC LIMIT 1)";

/// How much a store keeps.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// An interval that ended longer ago is deleted.
    pub age: Duration,
    /// The size of the database, without its log.
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Pruner {
    /// The rows of `intervals` that have been deleted since the last sweep. It is `None` before
    /// this writer's first sweep, since what an earlier one has left is not known.
    unswept: Option<u64>,
}

impl Pruner {
    pub(super) fn prune(
        &mut self,
        connection: &mut Connection,
        cache: &mut IdCache,
        retention: Retention,
        now: SystemTime,
    ) -> Result<()> {
        let oldest_kept = now.checked_sub(retention.age).map_or(0, to_microseconds);
        let deleted = delete(connection, ENDED_BY, oldest_kept)?;
        if deleted > 0 {
            self.unswept = self.unswept.map(|before| before + deleted);
            if self.is_sweep_due(connection)? {
                self.sweep(connection, cache)?;
            }
        }

        let mut size = used_bytes(connection)?;
        if size <= retention.bytes {
            return Ok(());
        }
        let goal = retention.bytes - retention.bytes / SLACK;
        while size > goal {
            // Intervals differ in size, so the share to delete is a guess. It has a floor, since
            // each round of this loop costs a sweep.
            let share = ((size - goal) as f64 / size as f64).max(0.5 / SLACK as f64);
            let rows = number(connection, "SELECT count(*) FROM intervals")?;
            if delete(connection, OLDEST, (rows as f64 * share).ceil() as i64)? == 0 {
                break;
            }
            self.sweep(connection, cache)?;
            size = used_bytes(connection)?;
        }
        Ok(())
    }

    fn is_sweep_due(&self, connection: &Connection) -> Result<bool> {
        let Some(unswept) = self.unswept else {
            return Ok(true);
        };
        // Counting the rows would read them all, and the span of their ids is about the same.
        let span = "SELECT ifnull(
                        (SELECT max(id) FROM intervals) - (SELECT min(id) FROM intervals), 0)";
        Ok(unswept >= number(connection, span)? / SLACK)
    }

    fn sweep(&mut self, connection: &mut Connection, cache: &mut IdCache) -> Result<()> {
        // The cache may hold the ids of rows that are about to go.
        cache.clear();
        sweep(connection)?;
        self.unswept = Some(0);
        Ok(())
    }
}

/// The size of the database, without its log and its free pages.
pub(super) fn used_bytes(connection: &Connection) -> Result<u64> {
    let select = "SELECT (page_count - freelist_count) * page_size
                  FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    number(connection, select)
}

fn number(connection: &Connection, select: &str) -> Result<u64> {
    let number: i64 = connection
        .prepare_cached(select)?
        .query_row([], |row| row.get(0))?;
    Ok(number as u64)
}

/// Deletes the rows of `intervals` that `select` gives for `parameter`, and says how many they
/// were.
fn delete(connection: &mut Connection, select: &str, parameter: i64) -> Result<u64> {
    let transaction = connection.transaction()?;
    let delete_from = |table| {
        let delete = format!("DELETE FROM {table} WHERE id IN ({select})");
        transaction.prepare_cached(&delete)?.execute([parameter])
    };
    delete_from("sample_labels")?;
    delete_from("counts")?;
    let deleted = delete_from("intervals")?;
    transaction.commit()?;
    Ok(deleted as u64)
}
