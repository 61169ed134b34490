//! Keeps profiles in SQLite, and finds them by time, label and measure.
//!
//! One [`Writer`] adds an interval at a time, each in one transaction. Any number of [`Reader`]s
//! run beside it, and none of them waits for another. `schema.rs` describes the tables.

mod clock;
mod code;
mod connect;
mod error;
mod load;
mod numbers;
mod query;
mod read;
mod sample_labels;
mod schema;
mod time;
mod write;

pub use error::{Error, Result};
pub use load::FrameTable;
pub use query::{Matcher, Query};
pub use read::{Merged, Reader, Series, SeriesRow, Share};
pub use time::{TimeRange, format_time, parse_range};
pub use write::{Retention, Writer};
