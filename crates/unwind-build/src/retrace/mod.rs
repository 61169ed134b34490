//! Works rules out backwards. At a return the rule is known, and what an instruction does to the
//! registers and the stack turns the rule after it into the rule before it. Unlike inference from a
//! function's entry, this needs to know neither where the function starts nor how its frame was
//! made.

mod explorer;
mod listing;

pub(crate) use explorer::Explorer;
pub(crate) use listing::Listing;
