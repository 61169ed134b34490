//! The data of a profile. Nothing here knows of a file format or of how a profile is shown.

mod frame;
mod heap;
mod history;
mod ids;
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
pub use labels::{LabelSets, Labels, STATE_LABEL, WAITING};
pub use language::{Code, Execution, Language};
pub use measure::Measure;
pub use profile::Profile;
pub use sample::{Baseline, Moment, Sample, Thread, Values};
