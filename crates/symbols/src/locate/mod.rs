//! Finds binaries and debug files: where they say they are, in the user's folders, then on servers.
//!
//! `binary`, `debug_file` and `companions` each add the search for one kind of file to [`Locator`].

mod binary;
mod companions;
mod debug_file;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod files;
mod folders;
mod locator;
mod remote;

pub(crate) use files::Files;
pub(crate) use locator::Locator;
