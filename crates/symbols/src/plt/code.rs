//! What each architecture's decoder of stubs is given, and what it gives back.

/// The bytes around an address.
pub(super) struct Code {
    /// The address of the first.
    pub(super) start: u64,
    pub(super) bytes: Vec<u8>,
}

impl Code {
    pub(super) fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.start)? as usize..)
    }
}

/// How a stub says what it calls.
#[derive(Clone, Copy)]
pub(super) enum Reference {
    /// It jumps through the GOT slot at this address.
    Slot(u64),
    /// It passes this index into `DT_JMPREL` to the lazy resolver.
    Index(u32),
}
