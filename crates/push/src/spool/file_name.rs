//! The name of a batch's file, `TIME-NUMBER-SAMPLES.batchVERSION`. It tells enough to list a spool
//! without reading any batch.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The version of the format that is written.
pub(crate) const VERSION: u32 = 2;

/// Tells a batch from the others, and orders them by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// When its profile began, in microseconds since 1970, or zero if that is not known.
    pub(super) time: u64,
    /// Counts the batches of a spool.
    pub(super) number: u64,
    /// That of its format.
    pub(super) version: u32,
}

impl Key {
    pub(super) fn new(start: Option<SystemTime>, number: u64) -> Self {
        let since_1970 = start.unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH);
        Self {
            time: since_1970.unwrap_or_default().as_micros() as u64,
            number,
            version: VERSION,
        }
    }

    /// When its profile began.
    pub(crate) fn start(self) -> Option<SystemTime> {
        match self.time {
            0 => None,
            time => Some(UNIX_EPOCH + Duration::from_micros(time)),
        }
    }
}

pub(super) struct FileName {
    pub(super) key: Key,
    /// Those that are still to be sent.
    pub(super) samples: u64,
}

impl FileName {
    /// `None` for a file that is no batch.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (stem, version) = name.split_once(".batch")?;
        let (time, rest) = stem.split_once('-')?;
        let (number, samples) = rest.split_once('-')?;
        let key = Key {
            time: time.parse().ok()?,
            number: number.parse().ok()?,
            version: version.parse().ok()?,
        };
        Some(Self {
            key,
            samples: samples.parse().ok()?,
        })
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Key {
            time,
            number,
            version,
        } = self.key;
        write!(out, "{time}-{number}-{}.batch{version}", self.samples)
    }
}
