//! The instruction sets that files are told apart by.

/// The instruction set that a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// Any other, and every 32-bit file: such files have names but no unwind table.
    Other,
}

impl Arch {
    /// The name that `uname -m` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Other => "other",
        }
    }
}
