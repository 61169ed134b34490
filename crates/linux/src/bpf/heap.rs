//! The program of `bpf/heap.h`: where it is attached, and what it notes besides its records.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{
    HEAP_SLOT_BITS, MAX_SITES, NOTE_LOST_ALLOCATIONS, NOTE_LOST_FREES, NOTES_LOST_AT,
    NOTES_WATCHED, ORIGIN_PRELOAD, SITE_RETURN, Site,
};
use super::syscall;
use crate::perf::{Instruction, Uprobe};
use crate::shared_memory::SharedMemory;

/// The loaded program.
pub struct HeapProgram {
    program: OwnedFd,
    memory: SharedMemory,
    /// What `memory` holds. The first is the preloaded library's.
    sites: Vec<Site>,
}

/// The program at one instruction. Dropping it waits for the kernel, for some 50 ms.
pub struct HeapProbe {
    _link: Option<OwnedFd>,
    _event: Uprobe,
}

impl HeapProgram {
    pub(super) fn new(program: OwnedFd, memory: SharedMemory) -> Self {
        Self {
            program,
            memory,
            sites: vec![Site::default()],
        }
    }

    /// Has it run at `instruction` of `file`, which is a `site`, in process `pid` or in all.
    pub fn attach(
        &mut self,
        file: &File,
        instruction: Instruction,
        site: &Site,
        pid: Option<u32>,
    ) -> io::Result<HeapProbe> {
        let index = self.index_of(site)?;
        let event = if site.action == SITE_RETURN {
            Uprobe::at_return(file, instruction, pid)?
        } else {
            Uprobe::at(file, instruction, pid)?
        };
        let mut link = None;
        if index == 0 {
            event.attach(self.program.as_fd())?;
        } else {
            link = Some(syscall::link_to_event(
                &self.program,
                event.as_fd(),
                index as u64,
            )?);
        }
        Ok(HeapProbe {
            _link: link,
            _event: event,
        })
    }

    fn index_of(&mut self, site: &Site) -> io::Result<usize> {
        let index = match self.sites.iter().position(|known| known == site) {
            _ if site.origin == ORIGIN_PRELOAD => 0,
            Some(index) => return Ok(index),
            None if self.sites.len() == MAX_SITES => {
                return Err(io::Error::other("its arguments lie in too many ways"));
            }
            None => {
                self.sites.push(*site);
                self.sites.len() - 1
            }
        };
        self.memory
            .write(index * size_of::<Site>(), bytemuck::bytes_of(site));
        Ok(index)
    }
}

/// Our end of the map `heap_notes`.
pub struct HeapNotes(pub(super) SharedMemory);

impl HeapNotes {
    /// The allocations that were passed over because the ring was nearly full.
    pub fn lost_allocations(&self) -> u64 {
        self.0.word(8 * NOTE_LOST_ALLOCATIONS).load(Relaxed)
    }

    /// The frees and unmappings that found it full.
    pub fn lost_frees(&self) -> u64 {
        self.0.word(8 * NOTE_LOST_FREES).load(Relaxed)
    }

    /// Whether one of those may be that of the block which `pid` got at `address` at `time`. For a
    /// mapping, the address is 0.
    pub fn may_have_lost_free(&self, pid: u32, address: u64, time: u64) -> bool {
        let offset = 8 * (NOTES_LOST_AT + heap_slot(pid, address));
        self.0.word(offset).load(Relaxed) >= time
    }

    /// Says that the free of a block from a probed function need no longer be sent.
    pub fn stop_watching(&self, pid: u32, address: u64) {
        let offset = 8 * (NOTES_WATCHED + heap_slot(pid, address));
        self.0.word(offset).fetch_sub(1, Relaxed);
    }
}

/// Twin of `heap_slot` in `bpf/heap.h`.
fn heap_slot(pid: u32, address: u64) -> usize {
    let key = address.wrapping_add(u64::from(pid) << 40);
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HEAP_SLOT_BITS)) as usize
}
