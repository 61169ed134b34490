//! Keeps the kernel walker's picture of one process in step with ours.
//!
//! The walker cannot know of the records that we have yet to read. So it is given the mappings with
//! a stamp: some counters of the kernel's that change when the mappings do. It hands off any sample
//! whose process has another stamp by then. Each hand-off carries the stamp of its own moment, and
//! is handled after every record that came before it, so the mappings that we have then are the
//! ones that go with that stamp. Any later record withdraws the picture at once.

use std::ops::Range;
use std::rc::Rc;

use unspool_linux::bpf::layout::{self, Stamp};
use unspool_linux::bpf::{MappingRules, Publication, Publisher};
use unspool_linux::perf;
use unspool_runtimes::{InGeneratedCode, WalkerNeeds};

use super::serials::Serials;
use super::space::{AddressSpace, Mapping};
use crate::files::{Backing, MappedFile, TableState, Tables};

/// A process that keeps changing its many mappings waits this many nanoseconds for each before it
/// is published again. That is about fifty times as long as publishing takes.
const WAIT_PER_MAPPING: u64 = 5_000;
const WAIT_IF_TOO_LARGE: u64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Published {
    /// The stamp of the last hand-off, while our mappings are still those of that moment.
    pub(super) stamp: Option<Stamp>,
    /// The process has put one thing where another was. The stamp counts executable pages, and need
    /// not show that, so the walker is to compare the kernel's count of all changes too.
    pub(super) is_strict: bool,
    needs: WalkerNeeds,
    current: Option<Current>,
    not_before: u64,
}

/// What the walker has now.
struct Current {
    publication: Publication,
    stamp: Stamp,
    /// [`Tables::epoch`] at the time.
    epoch: u64,
    /// The files whose tables it points to.
    files: Vec<Rc<MappedFile>>,
}

impl Published {
    /// For when the mappings have changed.
    pub(super) fn withdraw(&mut self) {
        self.stamp = None;
        self.current = None;
    }

    /// For when we have learnt more of the same mappings. The next hand-off publishes them again.
    pub(super) fn refresh(&mut self) {
        self.current = None;
    }

    pub(super) fn set_needs(&mut self, needs: WalkerNeeds) {
        if self.needs != needs {
            self.needs = needs;
            self.refresh();
        }
    }

    /// This comes before the request of a runtime that has frames, since that needs more of a walk than
    /// the walker keeps for one that has only labels.
    pub(super) fn withdraw_unless_for_runtime_frames(&mut self) {
        if !self.needs.has_runtime_frames {
            self.refresh();
        }
    }

    pub(super) fn withdraw_if_evicted(&mut self) {
        self.current
            .take_if(|current| current.files.iter().any(|file| !file.has_table()));
    }

    /// Publishes `space`, if a hand-off has given its stamp and the walker would gain by that.
    pub(super) fn update(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        publisher: &Publisher,
        tables: &Tables,
        serials: &mut Serials,
    ) {
        let Some(mut stamp) = self.stamp.take() else {
            return;
        };
        if self.needs.lacks_bytes > 0 {
            tables.make_room(self.needs.lacks_bytes);
        }
        if !self.is_strict {
            stamp.lock_sequence = 0;
        }
        if let Some(current) = &self.current
            && current.stamp == stamp
            && current.epoch == tables.epoch
            && current.publication.is_listed()
        {
            return;
        }
        let now = perf::now();
        if now < self.not_before {
            return;
        }
        self.current = None;
        self.not_before = now + WAIT_PER_MAPPING * space.mappings().len() as u64;
        let header = layout::Process {
            stamp,
            strict: self.is_strict.into(),
            has_request: self.needs.has_request.into(),
            has_runtime_frames: self.needs.has_runtime_frames.into(),
            ..Default::default()
        };
        let mut mappings = kernel_mappings(space, self.needs.in_generated_code);
        self.needs.prepare(&mut mappings);
        match publisher.publish(pid, serials.next(), header, &mappings) {
            Ok(publication) => {
                let files = space
                    .mappings()
                    .filter_map(Mapping::file)
                    .filter(|file| file.has_table());
                self.current = Some(Current {
                    publication,
                    stamp,
                    epoch: tables.epoch,
                    files: files.cloned().collect(),
                });
            }
            Err(Some(missing_bytes)) => tables.make_room(missing_bytes),
            // No room would be enough, and mappings seldom become fewer. So the process stays with
            // the user walker.
            Err(None) => self.not_before = now + WAIT_IF_TOO_LARGE,
        }
    }
}

/// The mappings as the kernel walker reads them.
fn kernel_mappings(
    space: &AddressSpace,
    in_generated_code: InGeneratedCode,
) -> Vec<layout::Mapping> {
    let generated_rules = match in_generated_code {
        InGeneratedCode::FramePointer => MappingRules::FramePointer,
        InGeneratedCode::WatchedFramePointer => MappingRules::WatchedFramePointer,
        InGeneratedCode::HandOff => MappingRules::NotLoaded,
    };
    let mut all = Vec::new();
    let mut mappings = space.mappings().peekable();
    while let Some(mapping) = mappings.next() {
        let mut addresses = mapping.addresses.clone();
        match mapping.backing.current() {
            Backing::Anonymous => {
                // A JIT compiler's code is many adjacent mappings, which the walker need not tell
                // apart.
                while let Some(next) = mappings
                    .next_if(|next| next.addresses.start == addresses.end && next.is_generated())
                {
                    addresses.end = next.addresses.end;
                }
                all.push(layout::Mapping::new(addresses, generated_rules));
            }
            Backing::File { file, bias } => all.push(file_mapping(addresses, file, *bias)),
            Backing::PossibleCopy(_) | Backing::Opening(_) => {
                all.push(layout::Mapping::new(addresses, MappingRules::NotLoaded));
            }
        }
    }
    all
}

fn file_mapping(addresses: Range<u64>, file: &MappedFile, bias: u64) -> layout::Mapping {
    let state = file.table.borrow();
    let rules = match &*state {
        TableState::Ready {
            placed: Some(table),
            ..
        } => MappingRules::Table {
            table,
            file_offset: addresses.start.wrapping_sub(bias),
        },
        TableState::Unreadable => MappingRules::Unreadable,
        _ => MappingRules::NotLoaded,
    };
    layout::Mapping::new(addresses, rules)
}
