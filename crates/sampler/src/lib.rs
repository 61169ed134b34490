//! Turns perf events into a stream of samples with whole stacks.
//!
//! A [`Recorder`] reads the rings on the caller's thread. It follows each process's mappings,
//! finishes the walks that the kernel hands off, and resolves addresses to offsets in files. Tables
//! are built on other threads.

mod attach;
mod cpus;
mod duplicates;
mod error;
mod examine;
mod files;
mod generated;
mod kernel;
mod losses;
mod options;
mod perf;
mod pipeline;
mod privilege;
mod process;
mod recorder;
mod runtime;
mod setup;
mod shared_memory;
mod sources;
mod stack_copy;
mod stacks;
mod stats;
mod steal;
mod target;
mod trace;
mod trigger;
mod unfinished;
mod urgency;
mod waits;

pub use error::{Error, Result};
pub use examine::{Finding, examine_machine};
pub use files::{FileId, SampledFile};
pub use options::{Options, Walker};
pub use pipeline::Sample;
pub use privilege::confine_cap_sys_admin;
pub use process::{Description, Filter};
pub use recorder::{Recorder, Recording, Woken};
pub use runtime::{Language, Name, NameId};
pub use stacks::{Location, Stack};
pub use stats::Stats;
pub use target::{Account, Launch, Launched, Target};
pub use trigger::{Counter, Trigger};
