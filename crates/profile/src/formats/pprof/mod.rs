//! pprof's format: a gzipped protocol buffer.
//!
//! `write.rs` and `read.rs` convert the whole. The other files each hold one part of that, in both
//! directions where it has two.

mod comment;
mod encode;
mod footprint;
mod functions;
mod history;
mod labels;
mod measures;
mod proto;
mod read;
mod tables;
mod timeline;
mod write;

pub(super) use read::read;
pub(super) use write::write;
