//! The profile model and its file formats.
//!
//! A [`Profile`] is plain data: samples, each with a thread, a stack, labels and one value for each
//! [`Measure`]. [`Format`] writes it out, and [`Profile::read`] reads it back.
//!
//! Each folder uses only those above it:
//!
//! | Folder | Job |
//! | --- | --- |
//! | `model` | The data, and what is known of each [`Language`] |
//! | `text` | Numbers and names as people read them |
//! | `display` | What threads and frames are called, so that all outputs agree |
//! | `analysis` | The hottest functions and lines, and which function calls which |
//! | `compare` | Two profiles side by side, and whether they differ by more than noise |
//! | `formats` | pprof, folded text, SVG, the Firefox Profiler's format and the HTML viewer; and other tools' formats, to read |

mod analysis;
mod compare;
mod display;
mod error;
mod formats;
mod model;
mod numbering;
mod text;

pub use analysis::{Branch, Call, Function, Hot};
pub use compare::{Change, Comparison, Normalization};
pub use error::Error;
pub use formats::{Builder, Format, PerfEvents, Subject};
pub use model::{
    Baseline, Code, Execution, Frame, FrameId, HeapChange, HeapHistory, LabelSetId, LabelSets,
    Labels, Language, Line, Mapping, MappingId, Measure, MeasureId, Moment, Profile, STATE_LABEL,
    Sample, Stack, StackId, Thread, ThreadId, Values, WAITING,
};
pub use text::{counted, grouped, printable, shortened};
