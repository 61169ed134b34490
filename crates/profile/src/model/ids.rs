//! The indices by which the tables of a profile point into each other.

macro_rules! id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// Its position in its table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id! {
    /// An index into [`Profile::mappings`](crate::Profile::mappings).
    MappingId
}

id! {
    /// An index into [`Profile::frames`](crate::Profile::frames).
    FrameId
}

id! {
    /// An index into [`Profile::stacks`](crate::Profile::stacks).
    StackId
}

id! {
    /// An index into [`Profile::threads`](crate::Profile::threads).
    ThreadId
}

id! {
    /// An index into [`Profile::measures`](crate::Profile::measures), and into the values of each
    /// sample.
    MeasureId
}

id! {
    /// An index into [`Profile::label_sets`](crate::Profile::label_sets).
    LabelSetId
}

impl LabelSetId {
    /// The set with no labels, which every profile has.
    pub const EMPTY: Self = Self(0);
}

/// Appends an item to a table and returns its index. The limits on input keep that within 32 bits.
pub(crate) fn push<T>(table: &mut Vec<T>, item: T) -> u32 {
    table.push(item);
    (table.len() - 1) as u32
}
