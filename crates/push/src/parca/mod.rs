//! Parca's two services: one takes profiles, and the other the files to name their frames from.

mod debug_file;
mod debuginfo_proto;
mod encode;
mod upload;

pub(crate) use debug_file::DebugFile;
pub use debug_file::Opener;
pub(crate) use encode::{METHOD, encode, separate};
pub(crate) use upload::{Outcome, Uploader};
