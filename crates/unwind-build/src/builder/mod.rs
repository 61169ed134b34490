//! Collects the functions that each source describes, settles their overlaps, and encodes the
//! table.

mod function;
mod overlaps;
mod table_builder;
#[cfg(test)]
mod tests;

pub(crate) use function::{Change, WholeFunction};
pub(crate) use table_builder::{Builder, MAX_ROWS};
