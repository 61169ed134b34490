//! Turns perf events into a stream of samples with whole stacks.
//!
//! A [`Recorder`] reads the rings on the caller's thread. It follows each process's mappings,
//! finishes the walks that the kernel hands off, and resolves addresses to offsets in files. Files
//! are opened and read, and their tables built, on other threads.
//!
//! | Folder | Job |
//! | --- | --- |
//! | `events/` | Opens the events, and merges their rings into one order |
//! | `pipeline/` | Takes each sample through its stages: walk, runtimes, intern |
//! | `processes/` | Knows each process's threads and mappings, and tells the kernel walker of them |
//! | `files/` | Holds the mapped files open, and builds their tables |
//! | `dump/` | Takes one stack of every thread, with no events |
//! | `heap/` | Probes allocators, and pairs each sampled allocation with its free |
//! | `waits/` | Gives each wait its length and a stack |

mod dump;
mod events;
mod files;
mod heap;
mod options;
mod pipeline;
mod processes;
mod recorder;
mod recording;
// The scripts' libraries are written in x86-64 assembly.
#[cfg(all(test, target_arch = "x86_64"))]
mod scripted;
mod sleep;
mod stats;
mod waits;

pub use dump::{GOROUTINE_LABEL, STATUS_LABEL, SYSTEM_CALL_LABEL, Stopping, dump};
pub use events::examine::{Finding, examine_machine};
pub use files::{FileId, SampledFile};
pub use heap::{Amount, HeapChange, HeapSite, HeapStats, HeapTotals};
pub use options::{HeapOptions, Options, Walker};
pub use pipeline::{Crash, GIL_HOLDER_LABEL, GIL_HOLDER_TID_LABEL, Location, Sample, Stack};
pub use processes::{Description, Filter};
pub use recorder::{Recorder, Woken};
pub use recording::Recording;
pub use stats::Stats;
