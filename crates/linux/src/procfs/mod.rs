//! What `/proc` says of processes. A recording reads it on attaching and after lost records;
//! otherwise perf's records suffice.
//!
//! A process can exit at any moment, so most of these give nothing rather than an error.

mod activity;
mod limits;
mod maps;
mod stat;
mod status;
mod sysctl;
mod tasks;

pub use activity::{Activity, KernelEntry, activity, kernel_entry};
pub use limits::{Limit, limits};
pub use maps::{FileIdentity, Mapped, identity_when_mapped, mappings};
pub use stat::{age, own_flags, parent, start_of_stack, start_time};
pub use status::{
    has_capability, ignored_signals, status, status_mask, status_numbers, status_words, umask,
};
pub use sysctl::sysctl;
pub use tasks::{folder, foreign_root, pids, thread_name, threads};
