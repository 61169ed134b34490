//! The heap's side of a recording.

use std::io;
use std::time::Duration;

use unspool_linux::bpf::HeapNotes;
use unspool_linux::bpf::layout::{HEAP_MAPPED, HeapEvent, ORIGIN_PRELOAD, ORIGIN_PROGRAM};
use unspool_profile::{StackId, ThreadId};

use super::ledger::{HeapStats, Ledger, Ticket};
use super::policy::{News, Policy};
use super::prober::Prober;
use super::sites::HeapTotals;
use crate::files::Waker;

pub(crate) struct Heap {
    ledger: Ledger,
    prober: Prober,
    interval: u64,
    /// The least that a sample from a program's own probes has stood for, which is about its interval.
    programs_interval: Option<u64>,
    /// The kernel walker's count of lost frees, as of the last round.
    lost_frees: u64,
    /// Allocations that could not be told whose they were.
    pub(crate) unplaced: u64,
    /// The recording has ended, though probes may still fire.
    pub(crate) is_stopped: bool,
}

impl Heap {
    pub(crate) fn start(
        policy: Policy,
        notes: Option<HeapNotes>,
        interval: u64,
        waker: Waker,
    ) -> io::Result<Self> {
        Ok(Self {
            ledger: Ledger::new(notes),
            prober: Prober::start(policy, waker)?,
            interval,
            programs_interval: None,
            lost_frees: 0,
            unplaced: 0,
            is_stopped: false,
        })
    }

    pub(crate) fn tell(&mut self, news: News, time: u64) {
        match news {
            _ if self.is_stopped => return,
            News::Ended(pid) => self.ledger.exit(pid, time),
            News::Replaced(pid) => self.ledger.exec(pid, time),
            _ => {}
        }
        self.prober.tell(news);
    }

    /// `None` if the allocation does not count. Otherwise its stack must be given to [`Heap::resolve`].
    pub(crate) fn expect(&mut self, event: HeapEvent) -> Option<Ticket> {
        let ignored = self.prober.ignored(event.pid);
        if self.is_stopped
            || ignored.preload && event.origin == ORIGIN_PRELOAD
            || ignored.mappings && event.what == HEAP_MAPPED
        {
            return None;
        }
        if event.origin == ORIGIN_PROGRAM {
            self.programs_interval =
                Some(self.programs_interval.unwrap_or(u64::MAX).min(event.weight));
        }
        Some(self.ledger.expect(event))
    }

    pub(crate) fn resolve(&mut self, ticket: Ticket, thread: ThreadId, stack: StackId) {
        self.ledger.resolve(ticket, thread, stack);
    }

    pub(crate) fn release(&mut self, event: HeapEvent) {
        if !self.is_stopped {
            self.ledger.release(event);
        }
    }

    /// Counts all that can be, and says how many events must still wait for a stack.
    pub(crate) fn settle(&mut self) -> usize {
        self.ledger.settle();
        self.ledger.queued()
    }

    /// This is to be read before the horizon of a round, and given to [`Heap::end_round`].
    pub(crate) fn lost_frees_so_far(&self) -> u64 {
        self.ledger.notes.as_ref().map_or(0, HeapNotes::lost_frees)
    }

    pub(crate) fn end_round(&mut self, lost_frees: u64, horizon: u64) {
        if lost_frees != self.lost_frees {
            self.lost_frees = lost_frees;
            self.ledger.doubt(horizon);
            self.caveat("some frees found the ring full and went unseen, so less may be shown in use than is");
        }
        self.prober.collect(Duration::ZERO);
    }

    /// Waits until the processes so far have their probes, for at most `patience`.
    pub(crate) fn await_probes(&mut self, patience: Duration) {
        self.prober.collect(patience);
    }

    /// Whether it has yet to be decided how some process is seen.
    pub(crate) fn is_probing(&self) -> bool {
        self.prober.is_busy()
    }

    /// Whether any process has been given probes of its own.
    pub(crate) fn has_probed(&self) -> bool {
        self.prober.has_probed
    }

    pub(crate) fn caveat(&mut self, text: &str) {
        self.prober.caveat(text.into());
    }

    pub(crate) fn caveats(&self) -> &[String] {
        &self.prober.caveats
    }

    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.prober.notes)
    }

    pub(crate) fn stats(&self) -> HeapStats {
        HeapStats {
            lost_allocations: self.unplaced
                + self
                    .ledger
                    .notes
                    .as_ref()
                    .map_or(0, HeapNotes::lost_allocations),
            lost_frees: self.ledger.stats.lost_frees + self.lost_frees,
            ..self.ledger.stats
        }
    }

    /// Ends a part of the recording. What goes on into the next is given its ids by `renumber`.
    pub(crate) fn take(&mut self, renumber: impl FnMut(&mut ThreadId, &mut StackId)) -> HeapTotals {
        let totals = self.ledger.sites.take();
        self.ledger.renumber(renumber);
        HeapTotals {
            interval: self.programs_interval.unwrap_or(self.interval),
            caveats: self.prober.caveats.clone(),
            ..totals
        }
    }
}
