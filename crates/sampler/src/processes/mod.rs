//! Follows processes, their threads and their mappings through perf's records.

mod all;
mod description;
mod mappings;
mod process;
mod publish;
mod runtimes;
mod selection;
mod serials;
mod space;

pub(crate) use all::{Processes, SampledThread, Strangers};
pub use description::{Description, Filter};
pub(crate) use runtimes::SharedRuntimes;
pub(crate) use space::{AddressSpace, Mapping, RecentMappings};
