//! The text that `perf script` prints, with its default fields or with `pid` and `srcline` too.
//!
//! ```text
//! app  2652/2653 [001] 17924.598323:    5025125 cpu-clock:
//!             12f2 inner+0x42 (/opt/app)
//!   app.c:4
//! ```

mod line;
mod read;

pub(super) use read::{is_perf_script, read};
