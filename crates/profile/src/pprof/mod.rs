//! pprof's format: a gzipped protocol buffer.

mod comment;
mod footprint;
mod functions;
mod input;
mod labels;
mod measures;
mod proto;
mod read;
mod timeline;
mod write;

pub(crate) use read::read;
pub(crate) use write::write;
