//! The file formats, one folder each. `format.rs` picks one to write and `detect.rs` one to read.
//!
//! pprof keeps every measure and every label. The others have one value for a stack, which is that
//! of the profile's default measure.
//!
//! To add a format, give it a folder with a `write` function, and in `format.rs` a variant of
//! [`Format`], an extension and an arm of [`Format::write`]. If it can be read, `detect.rs` must
//! recognise it too, and `builder.rs` can put its profile together.

mod builder;
mod cpuprofile;
mod detect;
mod firefox;
mod folded;
mod format;
mod html;
mod input;
mod json;
mod merge;
mod paths;
mod perf_events;
mod perf_script;
mod pprof;
mod speedscope;
mod svg;

pub use builder::{Builder, Subject};
pub use format::Format;
pub use perf_events::PerfEvents;
