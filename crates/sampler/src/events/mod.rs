//! Opens the events of a recording, drains their rings in time order, and counts what they lose.

pub(crate) mod accounting;
pub(crate) mod attach;
mod duplicates;
pub(crate) mod examine;
pub(crate) mod heap_setup;
mod losses;
pub(crate) mod order;
pub(crate) mod preloaded;
mod ration;
pub(crate) mod raw;
mod rest;
pub(crate) mod setup;
pub(crate) mod sources;
