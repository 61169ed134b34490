//! The text that `perf script` prints. `-F` can leave any field out, but never changes their order.
//!
//! ```text
//! app  2652/2653 [001] 17924.598323:    5025125 cpu-clock:
//!             12f2 inner+0x42 (/opt/app)
//!   app.c:4
//! ```

mod frame;
mod heading;
mod read;
mod samples;
mod words;

pub(super) use read::{has_frames, has_times, read_with_times, read_without_times};
