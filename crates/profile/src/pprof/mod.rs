//! pprof's format: a gzipped protocol buffer.

mod comment;
mod input;
mod proto;
mod read;
mod write;

pub(crate) use write::write;

/// The type and unit of a sample's first value.
const SAMPLES: (&str, &str) = ("samples", "count");
/// The type and unit of its second value, and of the period.
const CPU: (&str, &str) = ("cpu", "nanoseconds");

const THREAD_LABEL: &str = "thread";
const PID_LABEL: &str = "pid";
const TID_LABEL: &str = "tid";
