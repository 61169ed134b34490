//! Copies all the memory that the walk of one thread will read.

use std::cell::RefCell;
use std::collections::BTreeMap;

use unspool_linux::stack_copy::{RecentPieces, StackCopy};
use unspool_linux::trace::ThreadRegisters;
use unspool_runtimes::TargetMemory;
use unspool_unwind::{Cut, Frame, Frames, MAX_FRAMES, Memory, Rule, RuntimeAddress};

const PAGE: u64 = 4096;
/// How much is copied of a stack whose top is known, and of any other.
const KNOWN_STACK: u64 = 8 << 20;
const UNKNOWN_STACK: u64 = 128 << 10;
/// x86-64's red zone.
const BELOW_SP: u64 = 128;

/// Keeps each page that is read.
struct Pages<'a> {
    memory: &'a dyn TargetMemory,
    copied: RefCell<BTreeMap<u64, Vec<u8>>>,
}

impl Pages<'_> {
    fn has(&self, address: u64) -> bool {
        self.copied.borrow().contains_key(&(address / PAGE * PAGE))
    }

    /// Copies from `start` on, as far as `end` or as memory is mapped.
    fn copy(&self, start: u64, end: u64) {
        let start = start / PAGE * PAGE;
        let length = (end - start).next_multiple_of(PAGE);
        let bytes = self
            .memory
            .up_to(start, length as usize)
            .unwrap_or_default();
        for (index, page) in bytes.chunks(PAGE as usize).enumerate() {
            let address = start + index as u64 * PAGE;
            self.copied
                .borrow_mut()
                .entry(address)
                .or_insert_with(|| page.into());
        }
    }

    /// `tops` are addresses at which a stack may end.
    fn copy_stack(&self, sp: u64, tops: &[u64]) {
        let is_above = |top: &&u64| {
            top.checked_sub(sp)
                .is_some_and(|length| length <= KNOWN_STACK)
        };
        let top = tops.iter().filter(is_above).min();
        self.copy(sp, top.copied().unwrap_or(sp.saturating_add(UNKNOWN_STACK)));
    }
}

impl Memory for Pages<'_> {
    fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
        if !self.has(address) {
            self.copy(address, address.saturating_add(8));
        }
        let copied = self.copied.borrow();
        let page = copied.get(&(address / PAGE * PAGE));
        let word = page.and_then(|page| page.get((address % PAGE) as usize..)?.first_chunk());
        word.map(|word| u64::from_ne_bytes(*word))
            .ok_or(Cut::UnreadableStack)
    }
}

/// The stack of a thread with `registers`, and any other that its frames lead to: from a signal's
/// handler, a fiber, or Go's runtime. A walk by the tables alone, which `rule_at` has, finds those.
pub(super) fn copy_stacks(
    memory: &dyn TargetMemory,
    registers: &ThreadRegisters,
    tops: &[u64],
    rule_at: impl Fn(RuntimeAddress) -> Rule,
) -> StackCopy {
    let pages = Pages {
        memory,
        copied: RefCell::default(),
    };
    let leaf = Frame::interrupted_at(registers.pc);
    let mut frames = Frames::new(leaf, registers.general, &pages, |address| {
        Ok(rule_at(address))
    });
    let mut last_sp: Option<u64> = None;
    while frames.next().is_some() {
        let sp = frames.registers().sp();
        // After an overflow, the first frames lie where no memory is.
        if last_sp.is_none_or(|last| !pages.has(last)) || !pages.has(sp) {
            pages.copy_stack(sp, tops);
        }
        last_sp = Some(sp);
    }
    let _ = pages.read(RuntimeAddress(
        registers.general.sp().saturating_sub(BELOW_SP),
    ));

    if let Some(list) = registers.shadow {
        let end = list.pointer.saturating_add(8 * MAX_FRAMES as u64);
        pages.copy(list.pointer, end);
    }

    let mut copy = StackCopy::default();
    let mut recent = RecentPieces::default();
    for (address, bytes) in pages.copied.into_inner() {
        copy.add(address, &bytes, &mut recent);
    }
    copy
}
