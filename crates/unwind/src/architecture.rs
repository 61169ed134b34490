//! The architectures as types. The walker is generic over them, so that each one's [`Abi`] is a
//! constant in the compiled code.

use core::fmt::Debug;

use unspool_elf::Arch;

use crate::abi::Abi;
use crate::{aarch64, x86_64};

/// An architecture whose stacks can be walked.
pub trait Architecture: Copy + Debug + Eq {
    /// Its calling convention.
    const ABI: &'static Abi;
    /// An array with one word for each general register.
    type Values: Copy + Debug + Default + Eq + AsRef<[u64]> + AsMut<[u64]>;
}

/// 64-bit x86.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct X86_64;

impl Architecture for X86_64 {
    const ABI: &'static Abi = &x86_64::ABI;
    type Values = [u64; x86_64::ABI.names.len()];
}

/// 64-bit Arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aarch64;

impl Architecture for Aarch64 {
    const ABI: &'static Abi = &aarch64::ABI;
    type Values = [u64; aarch64::ABI.names.len()];
}

/// The architecture that this program runs on.
#[cfg(target_arch = "aarch64")]
pub type Host = Aarch64;
/// The architecture that this program runs on.
#[cfg(not(target_arch = "aarch64"))]
pub type Host = X86_64;

/// The calling convention of the architecture that this program runs on.
pub const HOST: &Abi = Host::ABI;

impl Abi {
    /// The calling convention of a file's architecture, if its stacks can be walked.
    pub fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(X86_64::ABI),
            Arch::Aarch64 => Some(Aarch64::ABI),
            Arch::Other => None,
        }
    }
}
