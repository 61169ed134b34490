//! A frame of a stack, as both walkers report it.

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(pub u64);

/// One frame as a walker finds it: an address, with the top bit set if the frame was interrupted
/// there. Otherwise the address is where a callee will return to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(transparent)]
pub struct Frame(pub u64);

impl Frame {
    const INTERRUPTED: u64 = 1 << 63;

    /// A frame that a sample or a signal stopped just before the instruction at `pc`.
    #[inline]
    pub fn interrupted_at(pc: RuntimeAddress) -> Self {
        Self(pc.0 | Self::INTERRUPTED)
    }

    /// A frame that waits for a call to return to `pc`.
    #[inline]
    pub fn returning_to(pc: RuntimeAddress) -> Self {
        Self(pc.0 & !Self::INTERRUPTED)
    }

    /// The address of its next instruction.
    #[inline]
    pub fn pc(self) -> RuntimeAddress {
        RuntimeAddress(self.0 & !Self::INTERRUPTED)
    }

    /// Whether it was interrupted rather than waiting for a call to return.
    #[inline]
    pub fn is_interrupted(self) -> bool {
        self.0 & Self::INTERRUPTED != 0
    }

    /// The address that gives its rule and name. A call can be its function's last instruction, so
    /// for a return address this is the byte before.
    #[inline]
    pub fn lookup_address(self) -> RuntimeAddress {
        if self.is_interrupted() {
            self.pc()
        } else {
            RuntimeAddress(self.pc().0.saturating_sub(1))
        }
    }
}
