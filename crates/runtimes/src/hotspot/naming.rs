//! Names the JVM's frames in one sample, and cuts the stack where the walk has gone wrong.

use unspool_unwind::{Cut, Frame, RuntimeAddress};

use super::blob::Blob;
use super::cache::Cache;
use super::layout::{FrameItem, HOTSPOT_FRAME, ReturnItem};
use super::stubs::{FramePointer, Step};
use super::vm::{NEWEST_RELEASE, Vm, not_understood};
use crate::names::{NameId, Names};
use crate::sample::{RuntimeFrame, RuntimeFrames, Sample};

/// An interpreter's frame has these fixed words, with its record.
const LEAST_INTERPRETER_FRAME: u64 = 10 * 8;

pub(super) fn name_frames(
    vm: &Vm,
    cache: &mut Cache,
    sample: &Sample<'_>,
    frames: &mut RuntimeFrames,
    names: &mut Names,
) {
    let mut namer = Namer {
        vm,
        cache,
        sample,
        frames,
        names,
    };
    let items = sample.items.as_slice::<FrameItem>().iter();
    let mut items = items.filter(|item| item.kind == HOTSPOT_FRAME).peekable();
    for index in 0..sample.stack.frames.len() {
        let item = items.next_if(|item| sample.owner_of_frame_pointer(item.index.into()) == index);
        if let Err(cut) = namer.name_frame(index, item) {
            namer.frames.cut_after(index, cut);
            return;
        }
    }
}

struct Namer<'a> {
    vm: &'a Vm,
    cache: &'a mut Cache,
    sample: &'a Sample<'a>,
    frames: &'a mut RuntimeFrames,
    names: &'a mut Names,
}

impl Namer<'_> {
    /// Names the frame with `index`, if it is the JVM's. `item` is what lay beside its frame
    /// pointer. The error is why the stack must end there.
    fn name_frame(&mut self, index: usize, item: Option<&FrameItem>) -> Result<(), Cut> {
        let vm = self.vm;
        let frame = self.sample.stack.frames[index];
        let address = frame.lookup_address().0;
        if !vm.code.contains(&address) {
            return Ok(());
        }
        let Some(blob) = self.cache.blob(vm, address, self.sample.stack.time) else {
            self.note_missing_name();
            return Ok(());
        };
        if blob.is_interpreter()
            && let Some(name) = self.interpreted(frame, item)
        {
            self.frames.replace(index, RuntimeFrame::Named(name));
            return Ok(());
        }
        match self.compiled(&blob, frame) {
            Some(name) => self.frames.replace(index, RuntimeFrame::Named(name)),
            None => self.note_missing_name(),
        }
        if !vm.keeps_frame_pointers && blob.stub_name().is_none() {
            return Err(Cut::NoRule);
        }
        self.name_skipped_caller(index, &blob, item)
    }

    /// Adds the caller of the frame with `index`, if the walk has skipped it. The frame is in `blob`,
    /// and is no interpreted method.
    fn name_skipped_caller(
        &mut self,
        index: usize,
        blob: &Blob,
        item: Option<&FrameItem>,
    ) -> Result<(), Cut> {
        let Some(step) = Step::out_of(self.vm, self.sample, index, blob) else {
            return Ok(());
        };
        let pointer = step.frame_pointer(self.vm);
        if pointer == FramePointer::Own {
            return Ok(());
        }
        for candidate in &step.returns {
            if let Some(name) = self.caller_at(&step, candidate, item) {
                self.frames.replace(index, RuntimeFrame::Named(name));
                return Ok(());
            }
        }
        match pointer {
            FramePointer::Callers if self.vm.keeps_frame_pointers => Err(Cut::HalfBuiltFrame),
            FramePointer::Callers => Err(Cut::NoRule),
            FramePointer::Own | FramePointer::InDoubt => Ok(()),
        }
    }

    /// The method that `candidate` returns to, if its frame has the size that `step` leaves for it.
    fn caller_at(
        &mut self,
        step: &Step<'_>,
        candidate: &ReturnItem,
        item: Option<&FrameItem>,
    ) -> Option<NameId> {
        let frame_bytes = step.size_of_caller(candidate)?;
        let frame = Frame::returning_to(RuntimeAddress(candidate.address));
        let time = self.sample.stack.time;
        let caller = self.cache.blob(self.vm, frame.lookup_address().0, time)?;
        if caller.is_interpreter() && frame_bytes >= LEAST_INTERPRETER_FRAME {
            return self.interpreted(frame, item);
        }
        let is_method = caller.stub_name().is_none();
        if is_method && frame_bytes == caller.frame_bytes && self.vm.keeps_frame_pointers {
            return self.compiled(&caller, frame);
        }
        None
    }

    fn interpreted(&mut self, frame: Frame, item: Option<&FrameItem>) -> Option<NameId> {
        let time = self.sample.stack.time;
        self.cache
            .name_interpreted(self.vm, frame, item?, time, self.names)
    }

    fn compiled(&mut self, blob: &Blob, frame: Frame) -> Option<NameId> {
        let time = self.sample.stack.time;
        self.cache
            .name_compiled(self.vm, blob, frame, time, self.names)
    }

    /// In a release that we know, a name is missing only because its code has just been replaced.
    fn note_missing_name(&mut self) {
        if self.vm.major > NEWEST_RELEASE {
            let release = format!("some of Java {}", self.vm.major);
            self.names.note(&not_understood(&release));
        }
    }
}
