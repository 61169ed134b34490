//! What the agent holds, and the threads that empty its spool and upload files.

mod counts;
mod handle;
mod label_budget;
mod pace;
mod sender;
mod shared;
mod unsent;
mod upload_queue;
mod uploader;

pub use counts::{Counts, UploadCounts};
pub use handle::Pusher;
