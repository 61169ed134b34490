//! A request's body, as the encoders of all backends make it.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use unspool_profile::{Format, Profile};

/// A request's body.
pub(crate) struct Encoded {
    pub(crate) bytes: Vec<u8>,
    /// The size that the backend's limits apply to, which is often that before compression.
    pub(crate) weight: usize,
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .unwrap_or_default()
}

/// A profile as a gzipped pprof.
pub(crate) fn pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    let _ = Format::Pprof.write(profile, &mut bytes);
    bytes
}
