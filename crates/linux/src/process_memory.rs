//! Reads another process's memory. Whatever is found there may be garbage.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use crate::procfs;

/// It stays with the program that the process ran when it was opened, and fails once that has
/// ended.
pub struct ProcessMemory(File);

impl ProcessMemory {
    const LONGEST_C_STRING: usize = 128;

    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(procfs::folder(pid).join("mem")).map(Self)
    }

    pub fn get<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.0
            .read_exact_at(bytemuck::bytes_of_mut(&mut value), address)
            .ok()
            .map(|()| value)
    }

    /// A word that is not null.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.get(address).filter(|&word| word != 0)
    }

    /// `length` bytes, or as many as are mapped.
    pub fn up_to(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self
            .0
            .read_at(&mut bytes, address)
            .ok()
            .filter(|&read| read > 0 || length == 0)?;
        bytes.truncate(read);
        Some(bytes)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, Self::LONGEST_C_STRING)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }
}

/// The number at `offset` in a structure that has been read.
pub fn field<T: Pod>(bytes: &[u8], offset: u64) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(
        bytes.get(offset as usize..)?.get(..size_of::<T>())?,
    ))
}
