//! Sends profiles to OTLP, Pyroscope and Parca backends.
//!
//! A [`Pusher`] puts each profile in a spool, and never waits for the network. A thread of its own
//! sends what is there, oldest first, and takes out each part once the backend has taken it or will
//! never.

mod batch;
mod labels;
mod otlp;
mod parca;
mod pusher;
mod pyroscope;
mod settings;
mod spool;
mod transport;
mod variables;
mod verdict;

pub use parca::upload::Opener;
pub use pusher::{Counts, Pusher};
pub use settings::{Backend, Flags, Settings};
