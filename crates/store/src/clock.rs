//! Times as the tables hold them, in microseconds since 1970.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A time that is out of range becomes the nearest that is not.
pub(crate) fn to_microseconds(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn from_microseconds(time: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(time.max(0) as u64)
}
