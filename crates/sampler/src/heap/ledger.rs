//! Pairs each sampled allocation with its end.
//!
//! An address is used again as soon as it is freed, so events count strictly in their order. But the
//! stack of an allocation may have to wait for a table. So events queue up behind the first whose stack
//! is not yet known.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::HeapNotes;
use unspool_linux::bpf::layout::{
    HEAP_ALLOCATED, HEAP_FREED, HEAP_MAPPED, HEAP_UNMAPPED, HeapEvent, ORIGIN_FUNCTION,
};
use unspool_linux::shared_memory::page_size;
use unspool_profile::{StackId, ThreadId};

use super::sites::{Amount, SiteId, Sites};

/// Past this many live samples, which is 1 TiB at the usual interval, new ones are not followed.
const MAX_BLOCKS: usize = 1 << 21;

/// The pid of a free whose process is not known. It ends a block at its address in any.
pub(crate) const ANY_PROCESS: u32 = 0;

/// What became of the sampled allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapStats {
    /// Those that are in the profile.
    pub allocations: u64,
    /// Those of them whose end could not be watched for. They are never in use.
    pub unfollowed: u64,
    /// Those that are not in the profile.
    pub lost_allocations: u64,
    /// Frees that were not seen. Their blocks are not in use.
    pub lost_frees: u64,
    /// Blocks that one of those may have been of, and that are therefore not in use either.
    pub in_doubt: u64,
}

/// An allocation whose stack is being taken.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(u64);

enum Entry {
    /// With its thread and stack, once those are known.
    Allocation(HeapEvent, Option<(ThreadId, StackId)>),
    Release(HeapEvent),
    Exit {
        pid: u32,
        time: u64,
    },
    Exec {
        pid: u32,
        time: u64,
    },
    /// Some frees before this time were lost.
    Doubt(u64),
}

#[derive(Clone, Copy)]
struct Block {
    amount: Amount,
    time: u64,
    site: SiteId,
    /// The kernel walker must be told when it has ended.
    is_watched: bool,
}

#[derive(Default)]
struct Process {
    blocks: FxHashMap<u64, Block>,
    /// By their starts, each with its end. They do not overlap.
    mappings: BTreeMap<u64, (u64, Block)>,
}

pub(super) struct Ledger {
    queue: VecDeque<Entry>,
    /// That of the queue's first entry.
    first_ticket: u64,
    processes: FxHashMap<u32, Process>,
    blocks: usize,
    max_blocks: usize,
    pub(super) sites: Sites,
    pub(super) stats: HeapStats,
    /// `None` without the kernel walker, when nothing can be lost.
    pub(super) notes: Option<HeapNotes>,
}

impl Ledger {
    pub(super) fn new(notes: Option<HeapNotes>) -> Self {
        Self {
            queue: VecDeque::new(),
            first_ticket: 0,
            processes: FxHashMap::default(),
            blocks: 0,
            max_blocks: MAX_BLOCKS,
            sites: Sites::default(),
            stats: HeapStats::default(),
            notes,
        }
    }

    pub(super) fn expect(&mut self, event: HeapEvent) -> Ticket {
        self.queue.push_back(Entry::Allocation(event, None));
        Ticket(self.first_ticket + self.queue.len() as u64 - 1)
    }

    pub(super) fn resolve(&mut self, ticket: Ticket, thread: ThreadId, stack: StackId) {
        if let Entry::Allocation(_, site) = &mut self.queue[(ticket.0 - self.first_ticket) as usize]
        {
            *site = Some((thread, stack));
        }
    }

    pub(super) fn release(&mut self, event: HeapEvent) {
        self.queue.push_back(Entry::Release(event));
    }

    pub(super) fn exit(&mut self, pid: u32, time: u64) {
        self.queue.push_back(Entry::Exit { pid, time });
    }

    pub(super) fn exec(&mut self, pid: u32, time: u64) {
        self.queue.push_back(Entry::Exec { pid, time });
    }

    pub(super) fn doubt(&mut self, time: u64) {
        self.queue.push_back(Entry::Doubt(time));
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Gives all that goes on into the next part of the recording the ids of that.
    pub(super) fn renumber(&mut self, mut renumber: impl FnMut(&mut ThreadId, &mut StackId)) {
        self.sites.renumber(&mut renumber);
        for entry in &mut self.queue {
            if let Entry::Allocation(_, Some((thread, stack))) = entry {
                renumber(thread, stack);
            }
        }
    }

    /// Counts the events, as far as the first whose stack is not yet known.
    pub(super) fn settle(&mut self) {
        while let Some(entry) = self
            .queue
            .pop_front_if(|entry| !matches!(entry, Entry::Allocation(_, None)))
        {
            self.first_ticket += 1;
            match entry {
                Entry::Allocation(event, Some((thread, stack))) => {
                    let site = self.sites.id_of(thread, stack);
                    self.allocate(&event, site);
                }
                Entry::Allocation(_, None) => {}
                Entry::Release(event) if event.pid == ANY_PROCESS => {
                    for pid in self.pids() {
                        self.end(&HeapEvent { pid, ..event });
                    }
                }
                Entry::Release(event) => self.end(&event),
                Entry::Exit { pid, time } => {
                    self.drop_doubtful(pid, time);
                    for block in self.take_all(pid) {
                        self.sites.leave_at_exit(block.site, block.amount, time);
                    }
                }
                Entry::Exec { pid, time } => {
                    for block in self.take_all(pid) {
                        self.sites.release(block.site, block.amount, 0, time);
                    }
                }
                Entry::Doubt(time) => {
                    for pid in self.pids() {
                        self.drop_doubtful(pid, time);
                    }
                }
            }
        }
    }

    fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    fn allocate(&mut self, event: &HeapEvent, site: SiteId) {
        let HeapEvent {
            pid, address, time, ..
        } = *event;
        let block = Block {
            amount: Amount::of(event.size, event.weight),
            time,
            site,
            is_watched: event.origin == ORIGIN_FUNCTION && event.what == HEAP_ALLOCATED,
        };
        self.stats.allocations += 1;
        // Whatever was at this address must have ended.
        match event.what {
            HEAP_ALLOCATED => self.stats.lost_frees += u64::from(self.free(pid, address, time)),
            HEAP_MAPPED => self.unmap(pid, pages_of(event), time),
            _ => {}
        }
        if self.blocks >= self.max_blocks || !matches!(event.what, HEAP_ALLOCATED | HEAP_MAPPED) {
            self.stats.unfollowed += 1;
            self.sites.allocate_unfollowed(site, block.amount, time);
            self.stop_watching(pid, address, &block);
            return;
        }
        self.blocks += 1;
        self.sites.allocate(site, block.amount, time);
        let process = self.processes.entry(pid).or_default();
        if event.what == HEAP_ALLOCATED {
            process.blocks.insert(address, block);
        } else {
            process
                .mappings
                .insert(address, (pages_of(event).end, block));
        }
    }

    fn end(&mut self, event: &HeapEvent) {
        match event.what {
            HEAP_FREED => drop(self.free(event.pid, event.address, event.time)),
            HEAP_UNMAPPED => self.unmap(event.pid, pages_of(event), event.time),
            _ => {}
        }
    }

    /// False if no sampled block is there.
    fn free(&mut self, pid: u32, address: u64, time: u64) -> bool {
        let process = self.processes.get_mut(&pid);
        let Some(block) = process.and_then(|process| process.blocks.remove(&address)) else {
            return false;
        };
        self.blocks -= 1;
        self.sites.release(block.site, block.amount, 0, time);
        self.stop_watching(pid, address, &block);
        true
    }

    /// What is left of a mapping stands for its share of the whole.
    fn unmap(&mut self, pid: u32, gone: Range<u64>, time: u64) {
        let Some(Process { mappings, .. }) = self.processes.get_mut(&pid) else {
            return;
        };
        while let Some((&start, &(end, block))) = mappings.range(..gone.end).next_back()
            && end > gone.start
            && !gone.is_empty()
        {
            mappings.remove(&start);
            let mut released = block.amount;
            let mut pieces = 0;
            for rest in [start..gone.start, gone.end..end] {
                if rest.is_empty() {
                    continue;
                }
                let share = |whole: u64| {
                    (u128::from(whole) * u128::from(rest.end - rest.start)
                        / u128::from(end - start)) as u64
                };
                let amount = Amount {
                    bytes: share(block.amount.bytes),
                    // It stays one object, however it is cut.
                    object_parts: released.object_parts,
                };
                released = released.minus(amount);
                mappings.insert(rest.start, (rest.end, Block { amount, ..block }));
                pieces += 1;
            }
            self.blocks = self.blocks + pieces as usize - 1;
            self.sites.release(block.site, released, pieces, time);
        }
    }

    fn take_all(&mut self, pid: u32) -> Vec<Block> {
        let process = self.processes.remove(&pid).unwrap_or_default();
        let mut all = Vec::from_iter(process.mappings.into_values().map(|(_, block)| block));
        for (address, block) in process.blocks {
            self.stop_watching(pid, address, &block);
            all.push(block);
        }
        self.blocks -= all.len();
        all
    }

    /// Ends the blocks whose frees may have been lost.
    fn drop_doubtful(&mut self, pid: u32, time: u64) {
        let (Some(notes), Some(process)) = (&self.notes, self.processes.get(&pid)) else {
            return;
        };
        if notes.lost_frees() == 0 {
            return;
        }
        let mut blocks = Vec::new();
        for (&address, block) in &process.blocks {
            if notes.may_have_lost_free(pid, address, block.time) {
                blocks.push(address);
            }
        }
        let mut mappings = Vec::new();
        for (&start, (end, block)) in &process.mappings {
            if notes.may_have_lost_free(pid, 0, block.time) {
                mappings.push(start..*end);
            }
        }
        self.stats.in_doubt += (blocks.len() + mappings.len()) as u64;
        for address in blocks {
            self.free(pid, address, time);
        }
        for pages in mappings {
            self.unmap(pid, pages, time);
        }
    }

    fn stop_watching(&self, pid: u32, address: u64, block: &Block) {
        if let (Some(notes), true) = (&self.notes, block.is_watched) {
            notes.stop_watching(pid, address);
        }
    }
}

fn pages_of(event: &HeapEvent) -> Range<u64> {
    let length = event.size.checked_next_multiple_of(page_size() as u64);
    event.address..event.address.saturating_add(length.unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::sites::HeapSite;

    fn event(what: u32, address: u64, size: u64) -> HeapEvent {
        HeapEvent {
            pid: 7,
            what,
            address,
            size,
            weight: size,
            ..HeapEvent::default()
        }
    }

    fn allocate(ledger: &mut Ledger, event: HeapEvent, stack: u32) {
        let ticket = ledger.expect(event);
        ledger.resolve(ticket, ThreadId(0), StackId(stack));
    }

    fn by_site(ledger: &mut Ledger, value: impl Fn(&HeapSite) -> u64) -> Vec<u64> {
        ledger.settle();
        ledger.sites.take().sites.iter().map(value).collect()
    }

    #[test]
    fn a_free_counts_after_its_allocation_even_if_that_stack_comes_last() {
        let mut ledger = Ledger::new(None);
        let slow = ledger.expect(event(HEAP_ALLOCATED, 0x10, 100));
        ledger.release(event(HEAP_FREED, 0x10, 0));
        allocate(&mut ledger, event(HEAP_ALLOCATED, 0x10, 30), 1);
        ledger.settle();
        ledger.resolve(slow, ThreadId(0), StackId(0));
        assert_eq!(by_site(&mut ledger, |site| site.live.bytes), [0, 30]);
        assert_eq!(ledger.stats.lost_frees, 0);
    }

    #[test]
    fn a_block_whose_address_is_given_out_again_has_lost_its_free() {
        let mut ledger = Ledger::new(None);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 0x10, 100), 0);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 0x10, 30), 1);
        assert_eq!(by_site(&mut ledger, |site| site.live.bytes), [0, 30]);
        assert_eq!(ledger.stats.lost_frees, 1);
    }

    #[test]
    fn the_peak_has_what_each_site_held_at_that_moment() {
        let mut ledger = Ledger::new(None);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 1, 10), 0);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 2, 20), 1);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 3, 40), 2);
        ledger.release(event(HEAP_FREED, 2, 0));
        ledger.release(event(HEAP_FREED, 3, 0));
        allocate(&mut ledger, event(HEAP_ALLOCATED, 4, 50), 1);
        allocate(&mut ledger, event(HEAP_ALLOCATED, 5, 5), 3);
        assert_eq!(by_site(&mut ledger, |site| site.at_peak), [10, 20, 40, 0]);
    }

    #[test]
    fn past_the_limit_an_allocation_counts_but_is_never_in_use() {
        let mut ledger = Ledger::new(None);
        ledger.max_blocks = 2;
        for address in 1..=5 {
            allocate(&mut ledger, event(HEAP_ALLOCATED, address, 10), 0);
        }
        let both = |site: &HeapSite| 1000 * site.allocated.bytes + site.live.bytes;
        assert_eq!(by_site(&mut ledger, both), [50_020]);
        assert_eq!(ledger.stats.unfollowed, 3);
    }

    #[test]
    fn a_long_history_stays_small_and_keeps_its_sums() {
        let mut ledger = Ledger::new(None);
        for step in 0..1_000_000 {
            let at = |event| HeapEvent {
                time: step * 1_000_000,
                ..event
            };
            allocate(
                &mut ledger,
                at(event(HEAP_ALLOCATED, 1, 3)),
                step as u32 % 2,
            );
            ledger.release(at(event(HEAP_FREED, 1, 0)));
            ledger.settle();
        }
        let changes = ledger.sites.take().changes;
        assert!(changes.len() < 300_000, "{}", changes.len());
        assert_eq!(
            changes.iter().map(|change| change.allocated).sum::<u64>(),
            3_000_000
        );
        assert_eq!(
            changes.iter().map(|change| change.released).sum::<u64>(),
            3_000_000
        );
    }
}
