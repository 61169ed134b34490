//! Reads another process's memory, through `/proc/PID/mem`. The process goes on running, so
//! whatever is read may be garbage.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::procfs;

/// The memory of the program that a process ran when this was opened. Reads fail once the process
/// has exited, or has gone on to another program.
pub struct ProcessMemory(File);

impl ProcessMemory {
    /// Opens it, which takes the same rights as attaching a debugger.
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(procfs::folder(pid).join("mem")).map(Self)
    }

    /// Fills `buffer` from `address` on as far as memory is mapped, and says how far that is.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address).unwrap_or(0)
    }
}
