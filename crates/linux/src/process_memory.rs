//! Reads another process's memory, through `/proc/PID/mem`. The process goes on running, so
//! whatever is read may be garbage.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use crate::procfs;

/// The memory of the program that a process ran when this was opened. Reads fail once the process
/// has exited, or has gone on to another program.
pub struct ProcessMemory(File);

impl ProcessMemory {
    const LONGEST_C_STRING: usize = 128;

    /// Opens it, which takes the same rights as attaching a debugger.
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(procfs::folder(pid).join("mem")).map(Self)
    }

    /// The value at `address`, if all of it is mapped.
    pub fn get<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.0.read_exact_at(bytes, address).ok()?;
        Some(value)
    }

    /// The word at `address`, unless it is null.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.get(address).filter(|&word| word != 0)
    }

    /// `length` bytes from `address` on, or as many as are mapped. `None` if the first is not.
    pub fn up_to(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.0.read_at(&mut bytes, address).ok()?;
        if read == 0 && length > 0 {
            return None;
        }
        bytes.truncate(read);
        Some(bytes)
    }

    /// The text from `address` up to a null byte, or its first 128 bytes.
    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, Self::LONGEST_C_STRING)?;
        let text = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// The value at `offset` in the bytes of a structure that has been read.
pub fn field<T: Pod>(bytes: &[u8], offset: u64) -> Option<T> {
    let bytes = bytes.get(offset as usize..)?.get(..size_of::<T>())?;
    Some(bytemuck::pod_read_unaligned(bytes))
}
