//! How the memory that a profile of the heap shows came and went.

/// The bytes in use over time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeapHistory {
    /// In time order. The changes of a sample up to any time add up to what it held then.
    pub changes: Vec<HeapChange>,
    /// When the most was in use, in microseconds since the start of the profile.
    pub peak_time: u64,
    /// What each of the profile's samples held then.
    pub at_peak: Vec<u64>,
}

/// A rise or a fall in what one sample holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapChange {
    /// Microseconds since the start of the profile.
    pub time: u64,
    /// An index into the profile's samples.
    pub sample: u32,
    /// It is never zero.
    pub bytes: i64,
}
