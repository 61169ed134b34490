//! The flags that several commands take, and the kinds of value that flags have.

pub(crate) mod address;
pub(crate) mod duration;
pub(crate) mod filter;
pub(crate) mod heap;
pub(crate) mod input;
pub(crate) mod naming;
pub(crate) mod sampling;
pub(crate) mod size;
pub(crate) mod targets;
