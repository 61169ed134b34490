//! Frames apart from any profile.

use unspool_profile::{Frame, Mapping};

#[derive(Clone, Default)]
pub(crate) struct FrameTable {
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) frames: Vec<Frame>,
}
