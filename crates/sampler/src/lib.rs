//! Turns perf events into a stream of samples with whole stacks.
//!
//! A [`Recorder`] reads the rings on the caller's thread. It follows each process's mappings,
//! finishes the walks that the kernel hands off, and resolves addresses to offsets in files. Tables
//! are built on other threads.

mod events;
mod files;
mod generated;
mod options;
mod pipeline;
mod process;
mod recorder;
mod runtime;
mod stacks;
mod stats;
mod trace;
mod unfinished;
mod waits;

pub use events::examine::{Finding, examine_machine};
pub use files::{FileId, SampledFile};
pub use options::{Options, Walker};
pub use pipeline::Sample;
pub use process::{Description, Filter};
pub use recorder::{Recorder, Recording, Woken};
pub use runtime::{Language, Name, NameId};
pub use stacks::{Location, Stack};
pub use stats::Stats;
pub use unspool_linux::error::{Error, Result};
pub use unspool_linux::privilege::confine_cap_sys_admin;
pub use unspool_linux::target::{Account, Launch, Launched, Target};
pub use unspool_linux::trigger::{Counter, Trigger};
