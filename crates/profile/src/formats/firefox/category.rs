//! The profiler's categories, each of which gives its frames a colour.

use serde_json::{Value, json};

use crate::display::Kind;

/// A frame refers to its category by index, so these are in the order of [`Category::ALL`].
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
    const ALL: [Self; 8] = [
        Self::Other,
        Self::Native,
        Self::Inlined,
        Self::Jit,
        Self::Interpreted,
        Self::Kernel,
        Self::Truncated,
        Self::Waiting,
    ];

    pub(super) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Thread => Self::Other,
            Kind::Native => Self::Native,
            Kind::Inlined => Self::Inlined,
            Kind::Jit => Self::Jit,
            Kind::Interpreted => Self::Interpreted,
            Kind::Kernel => Self::Kernel,
            Kind::Truncated => Self::Truncated,
        }
    }

    /// The format requires a grey category, and a first subcategory in each.
    pub(super) fn list() -> [Value; 8] {
        Self::ALL.map(|category| {
            let (name, color) = match category {
                Self::Other => ("Other", "grey"),
                Self::Native => ("Native", "orange"),
                Self::Inlined => ("Inlined", "green"),
                Self::Jit => ("JIT", "purple"),
                Self::Interpreted => ("Interpreted", "yellow"),
                Self::Kernel => ("Kernel", "blue"),
                Self::Truncated => ("Truncated", "red"),
                Self::Waiting => ("Waiting", "lightblue"),
            };
            json!({ "name": name, "color": color, "subcategories": ["Other"] })
        })
    }
}
