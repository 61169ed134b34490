//! How the walker reads a stack, be that live, copied or recorded.

use crate::end::Cut;
use crate::frame::RuntimeAddress;

/// The memory of the thread being walked.
pub trait Memory {
    /// The eight bytes at `address`, or why they cannot be had. A wrong rule can ask for any
    /// address, mapped or not.
    fn read(&self, address: RuntimeAddress) -> Result<u64, Cut>;
}
