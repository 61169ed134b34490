//! Code that was interrupted while it made or took down its frame.

use unspool_unwind::{HOST, Step};

/// An interrupted frame whose frame pointer is not its own, so that a step by that would skip its
/// caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unframed {
    /// Where the return address is, if that is known and the frame pointer is the caller's.
    pub caller: Option<Slot>,
    /// The whole rule, if that is known.
    pub step: Option<Step>,
}

/// A place for a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// This many words above the stack pointer.
    Stack(u16),
    /// The link register.
    Link,
}

impl Unframed {
    /// A frame whose caller cannot be found.
    pub const LOST: Self = Self {
        caller: None,
        step: None,
    };

    /// A function that has done nothing since it was called.
    pub const AT_ENTRY: Self = Self {
        caller: Some(if HOST.has_link_register {
            Slot::Link
        } else {
            Slot::Stack(0)
        }),
        step: Some(HOST.entry),
    };
}
