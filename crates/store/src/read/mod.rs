//! Answers queries. Each sees the store as it was at one moment, and none changes it.

mod filter;
mod merge;
mod reader;
mod scaler;
mod scan;
mod series;
mod shares;
mod snapshot;
mod survey;

pub use merge::Merged;
pub use reader::Reader;
pub use series::{Series, SeriesRow};
pub use shares::Share;
