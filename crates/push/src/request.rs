//! What the encoders of all backends share.

use unspool_profile::{Format, Profile};

/// A request's body.
pub(crate) struct Encoded {
    pub(crate) bytes: Vec<u8>,
    /// The size that the backend's limits apply to, which is often that before compression.
    pub(crate) weight: usize,
}

/// A profile as a gzipped pprof.
pub(crate) fn pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    let _ = Format::Pprof.write(profile, &mut bytes);
    bytes
}
