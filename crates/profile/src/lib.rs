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

pub use analysis::{Branch, Call, Function, Handover, Hot};
pub use compare::{Change, Comparison, Normalization};
pub use error::Error;
pub use formats::{Builder, Format, PerfEvents, Subject};
pub use model::{
    BLOCKED, BUILT_IN_LABELS, Baseline, Code, Execution, Frame, FrameId, GIL, HeapChange,
    HeapHistory, Intervals, LabelSetId, LabelSets, Labels, Language, Line, Mapping, MappingId,
    Measure, MeasureId, Moment, Profile, RUNNABLE, SPAN_ID_LABEL, STATE_LABEL, Sample, Stack,
    StackId, TRACE_ID_LABEL, Thread, ThreadId, Values, WAIT_LABEL, WAITING, WAKER_LABEL,
    WAKER_STACK_LABEL, WAKER_STACK_SEPARATOR, WAKER_TID_LABEL, is_reserved_label,
};
pub use text::{counted, grouped, printable, shortened};
