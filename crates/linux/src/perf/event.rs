//! One `perf_event_open` descriptor.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use perf_event_open_sys::{bindings as sys, ioctls};

use super::record::{REGISTERS, STACK_BYTES};
use crate::privilege::PerfEventOpen;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Never fires. It owns a ring, and wakes its reader once that holds this many bytes.
    RingOwner {
        wake_bytes: u32,
    },
    Changes,
    /// A record each time that a task is put on a CPU or taken off.
    Switches,
    Sampler {
        event: EventKind,
        period: u64,
        copies_stack: bool,
        sees_kernel: bool,
    },
}

/// What a sampling event counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// Nanoseconds of CPU time.
    Clock,
    Switch,
    /// By perf's `type` and `config`.
    Counted(u32, u64),
    /// A uprobe, of the PMU with this number, at an offset in an open file.
    Call {
        pmu: u32,
        file: RawFd,
        offset: u64,
    },
}

impl EventKind {
    pub fn is_switch(self) -> bool {
        self == Self::Switch
            || self
                == Self::Counted(
                    sys::PERF_TYPE_SOFTWARE,
                    sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
                )
    }
}

pub(super) enum Owner<'a> {
    Ourselves,
    Cpu,
    Cgroup(&'a File),
    Thread(u32),
}

pub struct Event(File);

impl Event {
    /// Opens a disabled event.
    pub(super) fn open(kind: Kind, owner: &Owner<'_>, cpu: u32) -> io::Result<Self> {
        let mut attributes = attributes(kind);
        let path;
        if let Kind::Sampler {
            event: EventKind::Call { file, .. },
            ..
        } = kind
        {
            path = format!("/proc/self/fd/{file}\0");
            attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        } else {
            // A uprobe that is inherited makes its task's `fork` fail.
            attributes.set_inherit(matches!(owner, Owner::Thread(_)).into());
        }
        let (pid, flags) = match owner {
            Owner::Ourselves => (std::process::id() as i32, 0),
            Owner::Cpu => (-1, 0),
            Owner::Cgroup(folder) => (folder.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
            Owner::Thread(tid) => (*tid as i32, 0),
        };
        let open = |attributes| {
            PerfEventOpen {
                attributes,
                pid,
                cpu: cpu as i32,
                flags,
            }
            .call()
            .map(Self)
        };
        // Counting lost records came with Linux 6.0. Linux 4.15 has all else that we ask for.
        match open(sys::perf_event_attr {
            read_format: sys::PERF_FORMAT_LOST.into(),
            ..attributes
        }) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open(attributes),
            opened => opened,
        }
    }

    pub(super) fn write_to(&self, ring_owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring_owner.0.as_raw_fd()) })
    }

    pub(super) fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: as for `write_to`.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })
    }

    pub(super) fn enable(&self, on: bool) -> io::Result<()> {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: as for `write_to`.
        check(unsafe { request(self.0.as_raw_fd(), 0) })
    }

    /// Its count, and where the kernel knows, how many of its records found their ring full.
    pub(super) fn totals(&self) -> io::Result<(u64, Option<u64>)> {
        let mut words = [0u64; 2];
        let length = (&self.0).read(bytemuck::cast_slice_mut(&mut words))?;
        Ok((
            words[0],
            (length == size_of_val(&words)).then_some(words[1]),
        ))
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn attributes(kind: Kind) -> sys::perf_event_attr {
    let mut attributes = sys::perf_event_attr {
        size: size_of::<sys::perf_event_attr>() as u32,
        type_: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        sample_type: (sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME)
            .into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_disabled(1);
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_exclude_hv(1);
    attributes.set_exclude_kernel(1);
    match kind {
        Kind::RingOwner { wake_bytes } => {
            attributes.set_watermark(1);
            attributes.__bindgen_anon_2.wakeup_watermark = wake_bytes;
        }
        Kind::Changes => {
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_task(1);
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
        }
        Kind::Switches => attributes.set_context_switch(1),
        Kind::Sampler {
            event,
            period,
            copies_stack,
            sees_kernel,
        } => {
            match event {
                EventKind::Clock => attributes.config = sys::PERF_COUNT_SW_CPU_CLOCK.into(),
                EventKind::Switch => attributes.config = sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
                EventKind::Counted(kind, config) => {
                    (attributes.type_, attributes.config) = (kind, config)
                }
                EventKind::Call { pmu, offset, .. } => {
                    (attributes.type_, attributes.config) = (pmu, 0);
                    attributes.__bindgen_anon_4.probe_offset = offset;
                }
            }
            attributes.__bindgen_anon_1.sample_period = period;
            attributes.set_exclude_kernel((!sees_kernel).into());
            if copies_stack {
                let user = sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
                // The period tells a tick from a switch. A software event that is asked for it
                // ignores the period that it was given, so the others fill that word with their
                // address.
                let is_timed = matches!(event, EventKind::Clock | EventKind::Switch);
                let word = if is_timed {
                    sys::PERF_SAMPLE_PERIOD
                } else {
                    sys::PERF_SAMPLE_ADDR
                };
                attributes.sample_type |= u64::from(word | sys::PERF_SAMPLE_CALLCHAIN | user);
                attributes.sample_regs_user = REGISTERS.0;
                attributes.sample_stack_user = STACK_BYTES;
                attributes.set_exclude_callchain_user(1);
                attributes.set_exclude_callchain_kernel((!sees_kernel).into());
                attributes.set_exclude_idle(1);
            }
        }
    }
    attributes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// That release's `perf_event_attr` has 112 bytes, and flags up to `namespaces`, the 29th.
    #[test]
    fn linux_4_15_knows_every_attribute_that_is_not_retried() {
        let clock = Kind::Sampler {
            event: EventKind::Clock,
            period: 1,
            copies_stack: true,
            sees_kernel: false,
        };
        for attributes in [
            Kind::RingOwner { wake_bytes: 1 },
            Kind::Changes,
            Kind::Switches,
            clock,
        ]
        .map(attributes)
        {
            // SAFETY: the structure is numbers with no padding.
            let words = unsafe {
                std::slice::from_raw_parts(
                    (&raw const attributes).cast::<u64>(),
                    size_of_val(&attributes) / 8,
                )
            };
            assert!(words[112 / 8..].iter().all(|&word| word == 0));
            assert_eq!(
                (
                    words[5] >> 29,
                    attributes.sample_type >> 20,
                    attributes.read_format
                ),
                (0, 0, 0)
            );
        }
    }
}
