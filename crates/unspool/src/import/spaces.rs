//! Where each process had its code.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use unspool_elf::FileOffset;

use super::code::CodeFile;
use super::ranges::Ranges;

/// A small file could otherwise have many processes each copy many mappings. These take about 1 GiB.
const MOST_COPIED: usize = 1 << 24;

#[derive(Clone)]
struct Mapped {
    /// What to add to an address for its offset in the file.
    shift: u64,
    file: Rc<CodeFile>,
}

/// The code of one process.
#[derive(Clone, Default)]
pub(super) struct Space(Ranges<Mapped>);

impl Space {
    pub(super) fn find(&self, address: u64) -> Option<(&Rc<CodeFile>, FileOffset)> {
        let mapped = self.0.get(address)?;
        Some((&mapped.file, FileOffset(address.wrapping_add(mapped.shift))))
    }
}

#[derive(Default)]
pub(super) struct Spaces {
    /// A child shares its parent's until either changes it. Most children exec before that.
    by_pid: FxHashMap<i32, Rc<Space>>,
    copied: usize,
}

impl Spaces {
    pub(super) fn of(&mut self, pid: i32) -> &Space {
        self.by_pid.entry(pid).or_default()
    }

    pub(super) fn fork(&mut self, parent: i32, child: i32) {
        let inherited = self.by_pid.get(&parent).cloned();
        self.by_pid.insert(child, inherited.unwrap_or_default());
    }

    pub(super) fn exec(&mut self, pid: i32) {
        self.by_pid.remove(&pid);
    }

    pub(super) fn map_code(
        &mut self,
        pid: i32,
        addresses: Range<u64>,
        offset: u64,
        file: Rc<CodeFile>,
    ) -> Result<()> {
        // Generated code goes by its addresses.
        let shift = if file.is_generated() {
            0
        } else {
            offset.wrapping_sub(addresses.start)
        };
        self.change(pid)?
            .0
            .insert(addresses, Mapped { shift, file });
        Ok(())
    }

    /// perf has no record of an unmapping, so this is the only sign that code has gone.
    pub(super) fn map_data(&mut self, pid: i32, addresses: &Range<u64>) -> Result<()> {
        if self.of(pid).0.last_overlap(addresses).is_some() {
            self.change(pid)?.0.remove(addresses);
        }
        Ok(())
    }

    fn change(&mut self, pid: i32) -> Result<&mut Space> {
        let space = self.by_pid.entry(pid).or_default();
        if Rc::strong_count(space) > 1 {
            self.copied += space.0.len();
            ensure!(
                self.copied <= MOST_COPIED,
                "its processes inherit more than {MOST_COPIED} mappings in all; record for less time"
            );
        }
        Ok(Rc::make_mut(space))
    }
}
