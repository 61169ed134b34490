//! The profile model and its file formats.
//!
//! A [`Profile`] is plain data. [`Format`] writes it out, and [`Profile::read`] reads it back.

mod amount;
mod calls;
mod compare;
mod display;
mod error;
mod firefox;
mod folded;
mod format;
mod hottest;
mod html;
mod input;
mod measure;
mod model;
mod nearness;
mod pprof;
mod printable;
mod read;
mod shorten;
mod svg;

pub use calls::Call;
pub use compare::{Change, Comparison, Normalization};
pub use error::Error;
pub use format::Format;
pub use hottest::Hot;
pub use measure::Measure;
pub use model::{
    Baseline, Frame, FrameId, FrameKind, Line, Mapping, MappingId, Moment, Profile, Sample, Stack,
    StackId, Thread, ThreadId,
};
pub use printable::printable;
pub use shorten::shortened;
