//! Opens the events of a recording, drains their rings in time order, and counts what they lose.

pub(crate) mod attach;
pub(crate) mod duplicates;
pub(crate) mod examine;
pub(crate) mod losses;
pub(crate) mod setup;
pub(crate) mod sources;
