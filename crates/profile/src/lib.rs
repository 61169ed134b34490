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

mod model;
mod nearness;
mod pprof;
mod printable;
mod read;
mod shorten;
mod svg;

pub use amount::{counted, grouped};
pub use calls::Call;
pub use compare::{Change, Comparison, Normalization};
pub use error::Error;
pub use format::Format;
pub use hottest::Hot;

pub(crate) use display::FrameKind;
pub use model::{
    Baseline, Code, Execution, Frame, FrameId, LabelSetId, LabelSets, Labels, Language, Line,
    Mapping, MappingId, Measure, MeasureId, Moment, Profile, STATE_LABEL, Sample, Stack, StackId,
    Thread, ThreadId, Values, WAITING,
};
pub use printable::printable;
pub use shorten::shortened;
