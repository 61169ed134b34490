//! What Pyroscope takes by default, from its `validation` package. OTLP keeps to these limits too,
//! since it may lead to Pyroscope, even through a collector.

use unspool_profile::Profile;

/// Pyroscope refuses a request of more than its burst of 2 MiB, uncompressed, as too fast, however
/// long we wait.
pub(crate) const MAX_BYTES: usize = 1 << 20;
pub(crate) const MAX_STACKS: usize = 16_000;
/// Half of what a tenant may send, which all its hosts share.
pub(crate) const BYTES_PER_SECOND: f64 = (2 << 20) as f64;
const MAX_DEPTH: usize = 1000;
pub(crate) const MAX_LABELS: usize = 30;
pub(crate) const MAX_LABEL_NAME_BYTES: usize = 1024;
pub(crate) const MAX_LABEL_VALUE_BYTES: usize = 2048;

/// Of a stack that is too deep, Pyroscope would keep the frames nearest the root, and not say so.
/// This keeps those nearest the leaf, and marks the stack as cut.
pub(crate) fn cut_deep_stacks(profile: &mut Profile) {
    for stack in &mut profile.stacks {
        // The mark on a stack that is cut counts as a frame.
        let most_frames = if stack.truncated.is_some() {
            MAX_DEPTH - 1
        } else {
            MAX_DEPTH
        };
        if stack.frames.len() > most_frames {
            stack.frames.truncate(MAX_DEPTH - 1);
            stack.truncated = Some(format!("over {MAX_DEPTH} frames"));
        }
    }
}

/// As many whole characters from the start of `text` as fit in so many bytes.
pub(crate) fn shorten(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
