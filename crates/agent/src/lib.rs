//! Profiles for as long as it runs, and closes a profile at the end of each interval.
//!
//! ```text
//! the caller's thread    unspool-keeper      ┌─► unspool-store   writes the store
//! samples (`Agent`) ───► makes a profile ────┼─► unspool-names   names the store's new frames
//!                        of each interval    └─► unspool-spool   names frames, for the pusher
//! ```
//!
//! Each arrow is a bounded queue, and no thread waits for the next: what finds no room is dropped
//! and counted in the [`Metrics`]. Nothing here prints. What the user should know goes to a
//! [`Reporter`].

mod agent;
mod clock;
mod keeper;
mod labels;
mod message;
mod metrics;
mod pods;
mod prometheus;
mod push;
mod query;
mod report;
mod store;
mod wait;
mod workers;

pub use agent::{Agent, Stopper, Stopping};
pub use labels::{Labeller, container_id, parse_label};
pub use metrics::Metrics;
pub use pods::containers_named;
pub use push::PushConfig;
pub use query::query_profile;
pub use report::Reporter;
pub use store::{Store, StoreConfig};
pub use workers::{Config, Workers};
