//! Running a user's command under the profiler: as whom it runs, and how it ends.

pub(crate) mod command;
pub(crate) mod ending;
pub(crate) mod exit_status;
pub(crate) mod invoker;
pub(crate) mod signals;
pub(crate) mod sudo;
