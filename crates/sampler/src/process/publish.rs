//! Keeps the kernel walker's picture of one process in step with ours.
//!
//! Each hand-off carries the process's stamp, and is handled after every record that came before
//! it, so the mappings that we have then are the ones that go with the stamp. Any later record
//! retires the picture at once.

use std::rc::Rc;

use super::{AddressSpace, Backing, Mapping, Serials};
use crate::files::{Files, MappedFile, TableState};
use unspool_linux::bpf::layout::{
    self, CHUNK, GENERATED_AND_WATCHED, GENERATED_OR_HAND_OFF, Stamp, TABLE_NOT_LOADED,
    TABLE_UNREADABLE,
};
use unspool_linux::bpf::{Publication, Publisher};
use unspool_linux::perf;

/// A process that keeps changing its many mappings waits this many nanoseconds for each before it
/// is published again.
const WAIT_PER_MAPPING: u64 = 500;

#[derive(Default)]
pub(super) struct Published {
    pub(super) stamp: Option<Stamp>,
    /// It has put one thing where another was, which its size in pages need not show.
    pub(super) is_strict: bool,
    /// What its runtimes need of the kernel walker.
    needs: Needs,
    current: Option<Current>,
    not_before: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Needs {
    pub(super) has_request: bool,
    pub(super) in_generated_code: InGeneratedCode,
}

/// How the kernel walker leaves a frame in code that no file backs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum InGeneratedCode {
    #[default]
    FramePointer,
    /// It hands off where the frame pointer leads to no caller.
    FramePointerOrHandOff,
    /// The same, and it wakes us for each new address, so that we can check the code there.
    WatchedFramePointer,
    HandOff,
}

struct Current {
    publication: Publication,
    stamp: Stamp,
    epoch: u64,
    /// The files whose tables it points to.
    files: Vec<Rc<MappedFile>>,
}

impl Published {
    pub(super) fn retire(&mut self) {
        (self.stamp, self.current) = (None, None);
    }

    pub(super) fn set_needs(&mut self, needs: Needs) {
        if std::mem::replace(&mut self.needs, needs) != needs {
            self.current = None;
        }
    }

    pub(super) fn retire_if_evicted(&mut self) {
        self.current
            .take_if(|current| !current.files.iter().all(|file| has_table(file)));
    }

    pub(super) fn update(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        publisher: &Publisher,
        files: &Files,
        serials: &mut Serials,
    ) {
        let Some(mut stamp) = self.stamp.take() else {
            return;
        };
        stamp.lock_sequence *= u64::from(self.is_strict);
        let holds = |old: &Current| {
            (old.stamp, old.epoch) == (stamp, files.epoch) && old.publication.is_listed()
        };
        let now = perf::now();
        if self.current.as_ref().is_some_and(holds) || now < self.not_before {
            return;
        }
        self.current = None;
        self.not_before = now + WAIT_PER_MAPPING * space.mappings().len() as u64;
        let (strict, has_request) = (self.is_strict.into(), self.needs.has_request.into());
        let header = layout::Process {
            stamp,
            strict,
            has_request,
            ..Default::default()
        };
        match publisher.publish(
            pid,
            serials.next(),
            header,
            &kernel_mappings(space, self.needs),
        ) {
            Ok(publication) => {
                let used = space
                    .mappings()
                    .filter_map(Mapping::file)
                    .filter(|file| has_table(file));
                self.current = Some(Current {
                    publication,
                    stamp,
                    epoch: files.epoch,
                    files: used.cloned().collect(),
                });
            }
            Err(room) => room
                .into_iter()
                .for_each(|bytes| files.builder().make_room(bytes)),
        }
    }
}

fn has_table(file: &MappedFile) -> bool {
    matches!(*file.table.borrow(), TableState::Ready(..))
}

fn kernel_mappings(space: &AddressSpace, needs: Needs) -> Vec<layout::Mapping> {
    let mut all: Vec<_> = space.mappings().map(kernel_mapping).collect();
    // A JIT compiler's code is many adjacent mappings, none with a table.
    all.dedup_by(|next, kept| {
        let is_adjacent = kept.start + u64::from(kept.chunks) * CHUNK as u64 == next.start;
        let joined = kept
            .chunks
            .checked_add(next.chunks)
            .filter(|_| is_adjacent && kept.pages == 0 && next.pages == 0);
        joined.map(|chunks| kept.chunks = chunks).is_some()
    });
    for generated in all
        .iter_mut()
        .filter(|each| each.pages == 0 && each.page_count == 0)
    {
        generated.pages = match needs.in_generated_code {
            InGeneratedCode::FramePointer => 0,
            InGeneratedCode::FramePointerOrHandOff => GENERATED_OR_HAND_OFF,
            InGeneratedCode::WatchedFramePointer => GENERATED_AND_WATCHED,
            InGeneratedCode::HandOff => TABLE_NOT_LOADED,
        };
    }
    all
}

fn kernel_mapping(mapping: &Mapping) -> layout::Mapping {
    let start = mapping.addresses.start;
    let chunks = ((mapping.addresses.end - start) / CHUNK as u64)
        .try_into()
        .unwrap_or(u32::MAX);
    let bare = layout::Mapping {
        start,
        chunks,
        ..Default::default()
    };
    match &mapping.backing {
        Backing::Anonymous => bare,
        Backing::MaybeCopy(_) => layout::Mapping {
            pages: TABLE_NOT_LOADED,
            ..bare
        },
        Backing::File(file) => match &*file.table.borrow() {
            TableState::Ready(_, Some(placed)) => {
                placed.attach(bare, start.wrapping_sub(mapping.bias))
            }
            TableState::Unreadable => layout::Mapping {
                pages: TABLE_UNREADABLE,
                ..bare
            },
            _ => layout::Mapping {
                pages: TABLE_NOT_LOADED,
                ..bare
            },
        },
    }
}
