//! What gives a frame its colour.

use serde_json::{Value, json};

use crate::FrameKind;

/// In the order of [`Category::list`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Category {
    Other,
    Native,
    Inlined,
    Jit,
    Interpreted,
    Kernel,
    Truncated,
    Waiting,
}

impl Category {
    pub(super) fn of(kind: Option<FrameKind>) -> Self {
        match kind {
            None => Self::Other,
            Some(FrameKind::Native) => Self::Native,
            Some(FrameKind::Inlined) => Self::Inlined,
            Some(FrameKind::Jit) => Self::Jit,
            Some(FrameKind::Interpreted) => Self::Interpreted,
            Some(FrameKind::Kernel) => Self::Kernel,
            Some(FrameKind::Truncated) => Self::Truncated,
        }
    }

    /// The format requires a grey category, and a first subcategory in each.
    pub(super) fn list() -> [Value; 8] {
        [
            ("Other", "grey"),
            ("Native", "orange"),
            ("Inlined", "green"),
            ("JIT", "purple"),
            ("Interpreted", "yellow"),
            ("Kernel", "blue"),
            ("Truncated", "red"),
            ("Waiting", "lightblue"),
        ]
        .map(|(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] }))
    }
}
