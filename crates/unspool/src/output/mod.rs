//! All that commands write: profiles to files, text to the terminal, and answers over HTTP.

pub(crate) mod destination;
pub(crate) mod files;
pub(crate) mod heap;
pub(crate) mod http;
pub(crate) mod privacy;
pub(crate) mod progress;
pub(crate) mod report;
pub(crate) mod sources;
pub(crate) mod stack;
pub(crate) mod table;
pub(crate) mod terminal;
pub(crate) mod waits;
