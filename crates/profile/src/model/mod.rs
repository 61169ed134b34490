//! The data of a profile. Nothing here knows of a file format or of how a profile is shown.

mod frame;
mod heap;
mod history;
mod ids;
mod intervals;
mod labels;
pub(crate) mod language;
pub(crate) mod measure;
mod profile;
mod sample;
mod subset;

pub use frame::{Frame, Line, Mapping, Stack};
pub use history::{HeapChange, HeapHistory};
pub(crate) use ids::push;
pub use ids::{FrameId, LabelSetId, MappingId, MeasureId, StackId, ThreadId};
pub use intervals::Intervals;
pub(crate) use labels::THREAD_LABEL;
pub use labels::{
    BLOCKED, BUILT_IN_LABELS, GIL, LabelSets, Labels, RUNNABLE, SPAN_ID_LABEL, STATE_LABEL,
    TRACE_ID_LABEL, WAIT_LABEL, WAITING, WAKER_LABEL, WAKER_STACK_LABEL, WAKER_STACK_SEPARATOR,
    WAKER_TID_LABEL, is_reserved_label,
};
pub use language::{Code, Execution, Language};
pub use measure::Measure;
pub use profile::Profile;
pub use sample::{Baseline, Moment, Sample, Thread, Values};
