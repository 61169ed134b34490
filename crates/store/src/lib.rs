//! Keeps profiles in SQLite, and finds them by time and label.
//!
//! One [`Writer`] adds an interval at a time, each in one transaction. Any number of [`Reader`]s
//! run beside it, and none of them waits for another.

mod error;
mod numbers;
mod prune;
mod read;
mod schema;
mod select;
mod time;
mod write;

pub use error::{Error, Result};
pub use prune::Retention;
pub use read::{Reader, Series};
pub use select::{Labels, Matcher, Query};
pub use time::{format_time, parse_range};
pub use write::Writer;
