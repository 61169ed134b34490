//! The machine's CPUs, by number.

mod list;
mod steal;
mod watch;

pub(crate) use list::limit;
pub use list::online;
pub use steal::Steal;
pub use watch::Watch;
