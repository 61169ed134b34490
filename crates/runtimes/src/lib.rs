//! Language runtimes, and code that was generated at run time.
//!
//! A runtime may **step** a frame in its own code, **read** its frames at the moment of a sample,
//! and **name** them later. The sampler asks for these through one [`ProcessRuntimes`] for each
//! process.

mod generated;
mod greenlet;
mod hosted;
mod hotspot;
mod names;
mod process;
mod python;
mod runtime;
mod sample;
mod unknown;
mod v8;

pub use generated::{CodeLog, CodeReference, Follower, Lookup, is_jitdump, open_jitdump};
pub use hosted::{Discovery, InGeneratedCode, WalkerNeeds};
pub use names::{Language, Name, NameId, Names};
pub use process::ProcessRuntimes;
pub use runtime::{RuntimeFile, RuntimeFrame, is_likely, recognise};
pub use sample::{
    CodeKind, NativeCode, NativeStack, NotReady, Readings, Replacement, RuntimeFrames,
};
