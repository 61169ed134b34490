//! The former place of [`Urgency`].

pub use crate::this_thread::Urgency;
