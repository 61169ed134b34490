//! The files that processes have mapped, with their tables.
//!
//! A file is opened as soon as it is mapped, since its process may be gone a moment later. Its table
//! is built when a walk first needs it. It is closed early if nothing else keeps its file system
//! from being unmounted.
//!
//! The thread that drains the rings calls all of this, and must never wait for a file system, or
//! one slow server would cost every process its samples. So whatever might wait, in opening, reading
//! or closing a file, is a job for [`workers`], and only the samples that need the result wait for it.

mod all;
mod backing;
mod closer;
mod code;
mod code_reader;
mod content;
mod copied_text;
mod eviction;
mod file;
mod handle;
mod holder;
mod locate;
mod members;
mod mounts;
mod open_job;
mod opener;
mod table_job;
mod tables;
mod usage;
mod workers;

pub(crate) use all::Files;
pub(crate) use backing::{Awaited, Backing};
pub(crate) use closer::Closer;
pub(crate) use code::Activity;
pub use file::{FileId, SampledFile};
pub(crate) use file::{MappedFile, TableState};
pub(crate) use locate::{is_anonymous, is_executable_of, mapped_file};
pub(crate) use opener::Original;
pub(crate) use tables::Tables;
pub(crate) use workers::Waker;
