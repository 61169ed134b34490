//! Puts changes to mappings, and publications of them to the kernel walker, in one order.
//!
//! A sample carries the serial number of the publication that its walk used, which is called its
//! generation. A mapping with a higher number is one that the walk did not know.

#[derive(Default)]
pub(super) struct Serials(u64);

impl Serials {
    /// No number is 0.
    pub(super) fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}
