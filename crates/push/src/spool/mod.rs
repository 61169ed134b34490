//! Where profiles wait for the backend. Each is a *batch*: a file, so that it outlasts the process,
//! or bytes in memory if there is no folder or no room in it.
//!
//! A batch is the same for every backend. It is written in the current version of the format. One
//! of an older version is sent as it is and never rewritten, so there is no migration to fail.

mod attempt;
mod batch;
mod file_name;
mod folder;
mod queue;
mod version_1;
mod version_2;

pub(crate) use attempt::{Attempt, FailedTries};
pub(crate) use batch::{Batch, NewBatch, Settled, count_samples};
pub(crate) use file_name::{Key, VERSION};
pub(crate) use queue::Spool;
