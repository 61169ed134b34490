//! Finds the language runtimes and the generated code of a process among its mappings.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, TryRecvError};

use unspool_runtimes::{Discovery, Follower, ProcessRuntimes};
use unspool_unwind::RuntimeAddress;

use super::space::Mapping;

/// The runtimes of one process. Its waiting samples hold clones, and so see a runtime whose file
/// was still being opened when they were taken.
#[derive(Clone, Default)]
pub(crate) struct SharedRuntimes(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    runtimes: ProcessRuntimes,
    /// The mappings whose files are being opened.
    opening: Vec<Mapping>,
    /// The jitdumps that are.
    jitdumps: Vec<Receiver<File>>,
}

impl SharedRuntimes {
    pub(crate) fn get(&self) -> ProcessRuntimes {
        self.0.borrow().runtimes.clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().runtimes.is_empty()
    }

    /// Whether the process has announced a jitdump that is not open yet. It may have the rules for
    /// generated code.
    pub(crate) fn awaits_jitdump(&self) -> bool {
        !self.0.borrow().jitdumps.is_empty()
    }

    /// The same for all clones, and for no other process that exists now.
    pub(super) fn id(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    /// Whether [`SharedRuntimes::take_opened`] has anything to wait for.
    pub(super) fn awaits_files(&self) -> bool {
        self.awaits_jitdump() || !self.0.borrow().opening.is_empty()
    }

    /// Whether there is another clone than this.
    pub(super) fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    /// Those of a child with `pid` that was forked at `time`.
    pub(super) fn fork(&self, pid: u32, time: u64) -> Self {
        let parent = self.0.borrow();
        let child = State {
            runtimes: parent.runtimes.fork(pid, time),
            opening: parent.opening.clone(),
            jitdumps: Vec::new(),
        };
        Self(Rc::new(child.into()))
    }

    /// Looks at a mapping of process `pid`, now or once its file is open.
    pub(super) fn examine(&self, pid: u32, mapping: &Mapping, follower: &mut Follower) {
        let mut state = self.0.borrow_mut();
        if mapping.backing.awaited().is_some() {
            state.opening.push(mapping.clone());
        } else if let Some(discovery) = discovery_in(mapping) {
            state.runtimes.add(pid, discovery, follower);
        }
    }

    pub(super) fn expect_jitdump(&self, jitdump: Receiver<File>) {
        self.0.borrow_mut().jitdumps.push(jitdump);
    }

    /// Looks at the files that have been opened since the last call. True if there were any.
    pub(super) fn take_opened(&self, pid: u32, follower: &mut Follower) -> bool {
        let State {
            runtimes,
            opening,
            jitdumps,
        } = &mut *self.0.borrow_mut();
        let before = opening.len() + jitdumps.len();
        for mapping in opening.extract_if(.., |mapping| mapping.backing.awaited().is_none()) {
            if let Some(discovery) = discovery_in(&mapping) {
                runtimes.add(pid, discovery, follower);
            }
        }
        jitdumps.retain(|jitdump| match jitdump.try_recv() {
            Ok(file) => {
                runtimes.add(pid, Discovery::Jitdump(file), follower);
                false
            }
            Err(TryRecvError::Disconnected) => false,
            Err(TryRecvError::Empty) => true,
        });
        opening.len() + jitdumps.len() < before
    }
}

fn discovery_in(mapping: &Mapping) -> Option<Discovery> {
    let start = mapping.addresses.start;
    let Some((file, offset)) = mapping.locate(RuntimeAddress(start)) else {
        // Every process has the vsyscall page, which is in the kernel's half of the addresses.
        let is_users = start.cast_signed() > 0;
        return is_users.then_some(Discovery::GeneratedCode);
    };
    let runtime = file.runtime.get()?;
    let bias = runtime.bias(&mapping.addresses, offset)?;
    Some(Discovery::Runtime(runtime.clone(), bias))
}
