//! `perf_event_open(2)`, `capget(2)` and `capset(2)`, on the calling thread. This module has
//! `unsafe` code, since `nix` lacks these calls.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;

use nix::errno::Errno;
use nix::libc;
use perf_event_open_sys::bindings as sys;

/// The arguments of `perf_event_open`, for an event in no group.
#[derive(Clone, Copy)]
pub(crate) struct PerfEventOpen {
    pub(crate) attributes: sys::perf_event_attr,
    pub(crate) pid: i32,
    pub(crate) cpu: i32,
    pub(crate) flags: u32,
}

impl PerfEventOpen {
    pub(super) fn call(mut self) -> io::Result<File> {
        const NO_GROUP: i32 = -1;
        let flags = (self.flags | sys::PERF_FLAG_FD_CLOEXEC).into();
        self.attributes.size = size_of::<sys::perf_event_attr>() as u32;
        let attributes = &raw mut self.attributes;
        // SAFETY: `attributes` is a whole structure that states its own size. The kernel checks any
        // address in it, and only reads from there.
        let fd = Errno::result(unsafe {
            perf_event_open_sys::perf_event_open(attributes, self.pid, self.cpu, NO_GROUP, flags)
        })?;
        // SAFETY: a descriptor that the call has just returned has no other owner.
        Ok(unsafe { File::from_raw_fd(fd) })
    }
}

/// The capabilities of a thread. In each set, bit `n` stands for capability `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capabilities {
    pub(super) effective: u64,
    pub(super) permitted: u64,
    pub(super) inheritable: u64,
}

/// `struct __user_cap_header_struct`
#[repr(C)]
struct Header {
    version: u32,
    tid: i32,
}

impl Header {
    /// `_LINUX_CAPABILITY_VERSION_3`, under which the calls take two [`Halves`].
    const THIS_THREAD: Self = Self {
        version: 0x2008_0522,
        tid: 0,
    };
}

/// `struct __user_cap_data_struct`: the low or the high 32 bits of each set.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Halves {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

impl Capabilities {
    pub(super) fn of_this_thread() -> io::Result<Self> {
        let mut header = Header::THIS_THREAD;
        let mut halves = [Halves::default(); 2];
        // SAFETY: the call writes no more than the header and two halves.
        let result = unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut halves) };
        Errno::result(result)?;
        let [low, high] = halves;
        let join = |low, high| u64::from(high) << 32 | u64::from(low);
        Ok(Self {
            effective: join(low.effective, high.effective),
            permitted: join(low.permitted, high.permitted),
            inheritable: join(low.inheritable, high.inheritable),
        })
    }

    pub(super) fn give_to_this_thread(self) -> io::Result<()> {
        let mut header = Header::THIS_THREAD;
        let halves = [0, 32].map(|shift| Halves {
            effective: (self.effective >> shift) as u32,
            permitted: (self.permitted >> shift) as u32,
            inheritable: (self.inheritable >> shift) as u32,
        });
        // SAFETY: the call reads the header and two halves, and writes no more than the header.
        let result = unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const halves) };
        Errno::result(result)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_proc_shows_them() -> Capabilities {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let set = |key| {
            let digits = status.lines().find_map(|line| line.strip_prefix(key));
            u64::from_str_radix(digits.unwrap().trim(), 16).unwrap()
        };
        Capabilities {
            effective: set("CapEff:"),
            permitted: set("CapPrm:"),
            inheritable: set("CapInh:"),
        }
    }

    #[test]
    fn a_thread_reads_and_gives_up_its_own_capabilities() {
        let before = as_proc_shows_them();
        assert_eq!(Capabilities::of_this_thread().unwrap(), before);
        let fewer = Capabilities {
            effective: before.permitted & 0x40_0000_0002,
            permitted: before.permitted & 0xc0_0000_0006,
            inheritable: 0,
        };
        let other_thread = std::thread::spawn(move || {
            fewer.give_to_this_thread().unwrap();
            as_proc_shows_them()
        });
        assert_eq!(other_thread.join().unwrap(), fewer);
        assert_eq!(as_proc_shows_them(), before);
    }
}
