//! `--heap`, against programs that make known allocations.

mod agent;
mod languages;
mod outputs;
mod preloaded;
mod probes;
pub(crate) mod truth;
