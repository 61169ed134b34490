//! Deletes the stacks, frames and other shared rows that no interval uses any more.
//!
//! It is a mark and sweep: the intervals mark their stacks, the stacks that stay mark their frames,
//! and the frames that stay mark their mappings and functions.

use rusqlite::{Connection, Row};
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::numbers::Numbers;
use crate::schema::SAMPLES;

pub(super) fn sweep(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction()?;
    delete_unused_rows(&transaction)?;
    // This gives a row for each page that it frees, and stops if they are not read.
    each_row(&transaction, "PRAGMA incremental_vacuum", |_| Ok(()))?;
    transaction.commit()?;
    // The file shrinks only when the log is copied into it, which open queries may put off.
    each_row(connection, "PRAGMA wal_checkpoint(PASSIVE)", |_| Ok(()))
}

fn delete_unused_rows(connection: &Connection) -> Result<()> {
    let mut measures = Marks::default();
    let mut label_sets = Marks::default();
    let mut stacks = Marks::default();
    measures.mark(SAMPLES as u64);
    let select = "SELECT measure, totals, counts FROM intervals JOIN counts USING (id)";
    each_row(connection, select, |row| {
        measures.mark(row.get::<_, i64>(0)? as u64);
        mark_groups(row, &mut label_sets, &mut stacks)
    })?;
    measures.sweep(connection, "measures", "id", |_| Ok(()))?;
    label_sets.sweep(connection, "label_sets", "id", |_| Ok(()))?;

    let mut frames = Marks::default();
    stacks.sweep(connection, "stacks", "id, frames", |row| {
        mark_frames(row, &mut frames)
    })?;

    let mut mappings = Marks::default();
    let mut functions = Marks::default();
    frames.sweep(connection, "frames", "id, lines, mapping", |row| {
        mappings.mark(row.get::<_, i64>(2)? as u64);
        mark_functions(row, &mut functions)
    })?;
    mappings.sweep(connection, "mappings", "id", |_| Ok(()))?;
    functions.sweep(connection, "functions", "id", |_| Ok(()))
}

fn mark_groups(interval: &Row<'_>, label_sets: &mut Marks, stacks: &mut Marks) -> Result<()> {
    let mut totals = Numbers::in_column(interval, 1)?;
    let mut counts = Numbers::in_column(interval, 2)?;
    while !totals.is_empty() {
        label_sets.mark(totals.take_total()?.label_set);
        counts
            .take_part()?
            .each_stack(|stack, _| stacks.mark(stack))?;
    }
    Ok(())
}

fn mark_frames(stack: &Row<'_>, frames: &mut Marks) -> Result<()> {
    let mut ids = Numbers::in_column(stack, 1)?;
    while !ids.is_empty() {
        frames.mark(ids.take()?);
    }
    Ok(())
}

fn mark_functions(frame: &Row<'_>, functions: &mut Marks) -> Result<()> {
    let mut lines = Numbers::in_column(frame, 1)?;
    while !lines.is_empty() {
        functions.mark(lines.take()?);
        let _line_number = lines.take()?;
    }
    Ok(())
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

/// The ids in use in one table, as bits, 64 to a word.
#[derive(Default)]
struct Marks(FxHashMap<u64, u64>);

impl Marks {
    fn mark(&mut self, id: u64) {
        *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
    }

    fn is_marked(&self, id: u64) -> bool {
        let word = self.0.get(&(id / 64)).copied().unwrap_or(0);
        word & (1 << (id % 64)) != 0
    }

    /// Deletes the rows of `table` that are not marked, and passes the others to `keep`. The first
    /// of `columns` is the id.
    fn sweep(
        &self,
        connection: &Connection,
        table: &str,
        columns: &str,
        mut keep: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut unused = Vec::new();
        let mut select = connection.prepare(&format!("SELECT {columns} FROM {table}"))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id: i64 = row.get(0)?;
            if self.is_marked(id as u64) {
                keep(row)?;
            } else {
                unused.push(id);
            }
        }
        let mut delete = connection.prepare(&format!("DELETE FROM {table} WHERE id = ?"))?;
        for id in unused {
            delete.execute([id])?;
        }
        Ok(())
    }
}
