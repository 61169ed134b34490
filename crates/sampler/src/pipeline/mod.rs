//! The path of one sample, from a raw record to a stack with an id.
//!
//! ```text
//! RawSample ─► walk ─► WalkedSample ─► runtimes ─► MixedSample ─► intern ─► InternedSample
//! ```
//!
//! Each box is a file with one function of its name, and [`sample`] has the types between them.
//! [`Pipeline`] calls the three in turn. A sample that needs a table or some of a file's bytes is
//! put among the [`waiting`] until a worker has those. In a dump, [`shadow`] may mend a walk.

mod code;
mod cross_check;
mod driver;
mod intern;
mod labels;
mod runtimes;
mod sample;
mod shadow;
mod stacks;
mod unnamed;
mod waiting;
mod walk;

pub(crate) use driver::Pipeline;
pub use labels::{GIL_HOLDER_LABEL, GIL_HOLDER_TID_LABEL};
pub use sample::{Crash, Sample};
pub use stacks::{Location, Stack};
