//! The sources of unwind information. Each adds the functions that it describes to a builder.

pub(crate) mod cfi;
pub(crate) mod corrections;
pub(crate) mod gaps;
pub(crate) mod go;
pub(crate) mod sframe;

/// What a source reports after reading.
#[derive(Default)]
pub(crate) struct Read {
    pub(crate) bytes: u64,
    pub(crate) damaged: usize,
}
