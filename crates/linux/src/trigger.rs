//! The former place of [`Trigger`].

pub use crate::perf::{Counter, Trigger};
