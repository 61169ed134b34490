//! One descriptor from `perf_event_open`. This module has `unsafe` code, for its ioctls.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;
use perf_event_open_sys::{bindings as sys, ioctls};

use super::attributes::{EventKind, Role};
use crate::privilege::{PerfEventOpen, open_event};

/// Whose activity on a CPU an event sees.
pub(super) enum Subject<'a> {
    /// Our own main thread's.
    Ourselves,
    /// Every task's.
    Everyone,
    /// That of the tasks in this cgroup's folder and below it.
    Cgroup(&'a File),
    /// That of this thread, and of the tasks that it starts.
    Thread(u32),
}

/// An open perf event, on one CPU.
pub struct Event(pub(super) File);

/// What an event has counted since it was opened.
pub(super) struct Counts {
    pub(super) events: u64,
    /// The records that found their ring full. It is 0 before Linux 6.0.
    pub(super) lost_records: u64,
}

impl Event {
    /// Opens a disabled event.
    pub(super) fn open(role: Role, subject: &Subject<'_>, cpu: u32) -> io::Result<Self> {
        let mut attributes = role.attributes();
        // The attributes point to this until the event is open.
        let probed_path;
        if let Role::Sampler(sampler) = role
            && let EventKind::Uprobe { file, .. } = sampler.sampling.kind
        {
            probed_path = format!("/proc/self/fd/{file}\0");
            attributes.__bindgen_anon_3.uprobe_path = probed_path.as_ptr() as u64;
        }
        if let Subject::Thread(_) = subject {
            let is_alone =
                matches!(role, Role::Sampler(sampler) if !sampler.sampling.kind.is_inherited());
            attributes.set_inherit((!is_alone).into());
        }

        let mut arguments = PerfEventOpen {
            attributes,
            pid: -1,
            cpu: cpu as i32,
            flags: 0,
        };
        match subject {
            Subject::Ourselves => arguments.pid = std::process::id() as i32,
            Subject::Everyone => {}
            Subject::Cgroup(folder) => {
                arguments.pid = folder.as_raw_fd();
                arguments.flags = sys::PERF_FLAG_PID_CGROUP;
            }
            Subject::Thread(tid) => arguments.pid = *tid as i32,
        }

        // Counting lost records came with Linux 6.0. Linux 4.15 has all else that we ask for.
        let mut counting_losses = arguments;
        counting_losses.attributes.read_format = sys::PERF_FORMAT_LOST.into();
        let file = match open_event(counting_losses) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open_event(arguments)?,
            opened => opened?,
        };
        Ok(Self(file))
    }

    /// Sends its records to the ring of another event on the same CPU.
    pub(super) fn write_to(&self, ring_owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring_owner.0.as_raw_fd()) })?;
        Ok(())
    }

    /// Has it run a BPF program each time that it fires.
    pub(super) fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        Errno::result(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })?;
        Ok(())
    }

    /// What its samples know it by.
    pub(super) fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is open, and the request writes one word.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub(super) fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the request takes no pointer.
        Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) })?;
        Ok(())
    }

    pub(super) fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the request takes no pointer.
        Errno::result(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) })?;
        Ok(())
    }

    pub(super) fn counts(&self) -> io::Result<Counts> {
        let mut words = [0u64; 2];
        // An event that does not count lost records fills only the first word.
        let _length = (&self.0).read(bytemuck::cast_slice_mut(&mut words))?;
        let [events, lost_records] = words;
        Ok(Counts {
            events,
            lost_records,
        })
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
