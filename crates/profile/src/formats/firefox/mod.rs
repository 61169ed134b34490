//! The Firefox Profiler's processed format, with the names of `src/types/profile.ts` in
//! <https://github.com/firefox-devtools/profiler>. The profiler upgrades files of any earlier
//! version than its own.
//!
//! It is written by hand because the `fxprof-processed-profile` crate, at 0.8, has no way to write
//! files, lines, inlining or fractional weights.

mod category;
mod read;
mod tables;
mod threads;
mod tracks;
mod write;

pub(crate) use read::read;
pub(super) use write::write;
