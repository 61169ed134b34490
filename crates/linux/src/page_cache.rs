//! Reads a file only if that takes no waiting. This module has `unsafe` code, since `nix` lacks
//! `preadv2(2)`.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::libc;

/// Fills `bytes` from `offset` in `file`, if the kernel has them in memory. False if it has not, or
/// if the file system cannot promise not to wait, as FUSE cannot.
pub fn read(file: &File, offset: u64, bytes: &mut [u8]) -> bool {
    let buffer = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // The call takes its offset in two halves. On a 64-bit machine the first holds all of it.
    // SAFETY: the call writes only to `bytes`, which `buffer` describes.
    let count = unsafe {
        libc::syscall(
            libc::SYS_preadv2,
            file.as_raw_fd(),
            &raw const buffer,
            1usize,
            offset,
            0usize,
            libc::RWF_NOWAIT,
        )
    };
    usize::try_from(count) == Ok(bytes.len())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn bytes_in_memory_are_read_but_not_past_the_end() {
        // A temporary folder may be on a file system that promises nothing.
        let file = File::open(std::env::current_exe().unwrap()).unwrap();
        let mut expected = [0; 3];
        file.read_exact_at(&mut expected, 1).unwrap();
        let mut bytes = [0; 3];
        assert!(read(&file, 1, &mut bytes));
        assert_eq!(bytes, expected);
        assert!(!read(&file, file.metadata().unwrap().len() - 2, &mut bytes));
    }
}
