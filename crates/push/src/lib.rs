//! Sends profiles to OTLP, Pyroscope and Parca backends.
//!
//! A [`Pusher`] puts each profile in a spool, and never waits for the network. A thread of its own
//! takes the oldest batch from the spool (`pusher/sender.rs`), divides it into requests
//! (`pusher/unsent.rs`), and encodes each for the backend (`otlp/`, `pyroscope.rs`, `parca/`). A
//! batch leaves the spool when the backend has taken all of it, or never will.

mod backend;
mod grpc;
mod labels;
mod limits;
mod otlp;
mod parca;
mod pusher;
mod pyroscope;
mod request;
mod retry_delay;
mod settings;
mod spool;
mod transport;
mod verdict;

pub use backend::Backend;
pub use parca::Opener;
pub use pusher::{Counts, Pusher, UploadCounts};
pub use settings::{Flags, Settings};
