//! Profiles of the heap. `docs/heap.md` describes the three ways in which allocations are seen.
//!
//! | File | Job |
//! | --- | --- |
//! | `allocators.rs` | Finds the probes and the allocator in a file |
//! | `policy.rs`, `prober.rs` | Decide what to probe in each process, and do that on a thread |
//! | `ledger.rs` | Pairs each sampled allocation with its end |
//! | `sites.rs` | Adds up what each thread and stack has allocated and holds |
//! | `tracker.rs` | All of those, as the pipeline uses them |

mod allocators;
mod ledger;
mod policy;
mod prober;
mod sites;
mod tracker;

pub(crate) use allocators::is_static;
pub use ledger::HeapStats;
pub(crate) use ledger::{ANY_PROCESS, Ticket};
pub(crate) use policy::{News, Policy};
pub use sites::{Amount, HeapChange, HeapSite, HeapTotals};
pub(crate) use tracker::Heap;
