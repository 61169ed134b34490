//! Makes a named profile of the sampler's samples, for `record`, `top` and the agent alike.
//!
//! ```text
//! Sample ──tally──► TalliedRecording ──assemble──► SampledProfile ──name──► Profile
//! ```
//!
//! A [`Session`] samples, and adds the samples up as they come (`tally.rs`). [`assemble`] lays the
//! totals out as a profile whose frames are addresses in files. A [`Namer`] gives those their
//! functions and lines, and does the same for profiles that were stored without. What the values of
//! a recording measure is decided in `measures.rs` and nowhere else.

mod assemble;
mod files;
mod gil;
mod heap;
mod measures;
mod name;
mod session;
mod tally;
mod timeline;
mod waits;

pub use assemble::{Crash, SampledProfile, assemble};
pub use files::{ProfileFiles, code_hash};
pub use name::{Namer, Scope, Source};
pub use session::{Session, TalliedRecording, dump};
pub use waits::name_waits;
