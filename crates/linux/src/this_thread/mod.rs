//! Settings that Linux keeps for each thread, changed for the calling thread alone.

mod credentials;
mod priority;

pub use credentials::set_credentials;
pub use priority::{Urgency, run_only_when_idle};
