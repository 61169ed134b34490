//! Opens the events of a recording, drains their rings in time order, and counts what they lose.

pub(crate) mod accounting;
pub(crate) mod attach;
mod duplicates;
pub(crate) mod examine;
mod losses;
pub(crate) mod order;
mod ration;
pub(crate) mod raw;
mod rest;
pub(crate) mod setup;
pub(crate) mod sources;
