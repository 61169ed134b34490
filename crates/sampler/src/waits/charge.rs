//! The parts of a wait, and how they are charged to stacks that may be some time in coming.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use unspool_profile::{LabelSetId, StackId, ThreadId};

/// Time that a thread has waited.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) length: u64,
}

/// Who or what has ended a wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Waker {
    pub(crate) name: Rc<str>,
    /// 0 if it is no thread, or one outside our pid namespace.
    pub(crate) tid: u32,
}

/// What a thread was waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    /// To be woken, by this waker if one was seen.
    Blocked(Option<Waker>),
    /// For a CPU.
    Runnable,
}

/// One phase of a wait, or the sum of that phase in several.
pub(crate) struct Part {
    pub(super) phase: Phase,
    pub(super) span: Span,
    pub(super) waker_stack: Option<Rc<WaitStack>>,
}

/// What the pipeline has made of a stack.
#[derive(Clone, Copy)]
pub(crate) struct SampleIds {
    pub(crate) thread: ThreadId,
    pub(crate) stack: StackId,
    pub(crate) labels: LabelSetId,
}

/// Time that a thread has waited with a stack.
pub(crate) struct Charge {
    pub(crate) ids: SampleIds,
    pub(crate) phase: Phase,
    pub(crate) span: Span,
    pub(crate) waker_stack: Option<StackId>,
}

/// The stack of a wait or of its waker.
#[derive(Default)]
pub(super) struct WaitStack {
    ids: Cell<Option<SampleIds>>,
    /// What is to be charged to it once it has come.
    owed: RefCell<Vec<Part>>,
    /// The charges that lack nothing but this as their waker's stack.
    ended: RefCell<Vec<Charge>>,
    /// If the wait ended before this, the thread ran while it was being read.
    pub(super) read_at: u64,
}

impl WaitStack {
    pub(super) fn read_at(time: u64) -> Self {
        Self {
            read_at: time,
            ..Self::default()
        }
    }

    pub(super) fn charge(&self, parts: impl IntoIterator<Item = Part>, charges: &mut Vec<Charge>) {
        for part in parts {
            match self.ids.get() {
                Some(ids) => part.charge_to(ids, charges),
                None => self.owed.borrow_mut().push(part),
            }
        }
    }

    /// Takes the stack that has come, and charges all that has waited for it.
    pub(super) fn resolve(&self, ids: SampleIds, charges: &mut Vec<Charge>) {
        self.ids.set(Some(ids));
        self.charge(self.owed.take(), charges);
        for charge in self.ended.take() {
            self.complete(charge, charges);
        }
    }

    /// Makes this the waker's stack of `charge`.
    fn complete(&self, mut charge: Charge, charges: &mut Vec<Charge>) {
        match self.ids.get() {
            Some(ids) => {
                charge.waker_stack = Some(ids.stack);
                charges.push(charge);
            }
            None => self.ended.borrow_mut().push(charge),
        }
    }
}

impl Part {
    pub(super) fn charge_to(self, ids: SampleIds, charges: &mut Vec<Charge>) {
        let charge = Charge {
            ids,
            phase: self.phase,
            span: self.span,
            waker_stack: None,
        };
        match self.waker_stack {
            Some(stack) => stack.complete(charge, charges),
            None => charges.push(charge),
        }
    }
}

/// The time of a thread's like waits that has no stack yet, with a sum for each phase and waker.
#[derive(Default)]
pub(super) struct Unclaimed {
    parts: Vec<Part>,
    /// When the last of it ended.
    until: u64,
}

impl Unclaimed {
    pub(super) fn add(&mut self, part: Part) {
        self.until = part.span.start + part.span.length;
        match self.parts.iter_mut().find(|sum| sum.phase == part.phase) {
            Some(sum) => {
                sum.span.length += part.span.length;
                sum.waker_stack = part.waker_stack.or(sum.waker_stack.take());
            }
            None => self.parts.push(part),
        }
    }

    /// Takes it all, as spans that follow each other.
    pub(super) fn claim(&mut self) -> Vec<Part> {
        let mut end = self.until;
        for part in self.parts.iter_mut().rev() {
            end = end.saturating_sub(part.span.length);
            part.span.start = end;
        }
        std::mem::take(&mut self.parts)
    }
}
