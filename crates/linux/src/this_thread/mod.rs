//! Settings that Linux keeps for each thread, changed for the calling thread alone.

mod credentials;
mod pointer;
mod priority;

pub use credentials::set_credentials;
pub(crate) use pointer::pointer;
pub use priority::{Urgency, run_only_when_idle};
