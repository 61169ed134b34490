//! The bytes of the running kernel's BTF. This module has `unsafe` code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};

use crate::shared_memory::ReadOnlyMemory;

/// Where the running kernel shows its types.
pub(super) const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

pub(super) enum KernelTypes {
    /// From Linux 6.16. Reading the file takes a call for each page, and a tenth of our start.
    Mapped {
        memory: ReadOnlyMemory,
        length: usize,
    },
    Read(Vec<u8>),
}

impl KernelTypes {
    pub(super) fn read() -> io::Result<Self> {
        let mut file = File::open(KERNEL_BTF)?;
        let length = file.metadata()?.len() as usize;
        if let Ok(memory) = ReadOnlyMemory::map_privately(&file, length.next_multiple_of(8)) {
            return Ok(Self::Mapped { memory, length });
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self::Read(bytes))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped { memory, length } => {
                // SAFETY: the types are part of the kernel's read-only image.
                let words = unsafe { memory.borrow_words(0, length.div_ceil(8)) };
                &bytemuck::cast_slice(words)[..*length]
            }
            Self::Read(bytes) => bytes,
        }
    }
}
