//! The former place of [`Steal`].

pub use crate::cpus::Steal;
