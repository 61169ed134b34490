//! CPython in one process.

use unspool_linux::perf;
use unspool_unwind::Cut;

use super::build::PythonBuild;
use super::code::{Codes, UnknownCode};
use super::layout::{Config, PYTHON_FRAME_PER_LOOP, Text};
use super::placement::{NativeFrames, Placement};
use super::stopped::read_frames;
use super::threads::Thread;
use crate::code_log::CodeLog;
use crate::names::Names;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{Build, Runtime, Source, Target};
use crate::sample::{RuntimeFrame, RuntimeFrames, Sample};

/// After this many samples in an evaluation loop with never a frame read, the build's structures
/// are not as we expect.
const MANY_FAILURES: u32 = 20;
/// The kernel walker has a request well within this many nanoseconds of its being made.
const REQUEST_DELAY: u64 = 100_000_000;

impl Build for PythonBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(Python {
            minor: self.minor,
            config: self.config_at(target.bias),
            codes: Codes::default(),
            requested_at: None,
            has_read_frames: false,
            failures: 0,
        })
    }
}

struct Python {
    minor: u8,
    config: Config,
    codes: Codes,
    /// When it made its first request.
    requested_at: Option<u64>,
    has_read_frames: bool,
    /// Samples that should have had frames, before the first that did.
    failures: u32,
}

impl Runtime for Python {
    fn request(&mut self, _: Option<&CodeLog>) -> Option<Request> {
        self.requested_at.get_or_insert_with(perf::now);
        let mut request = Request::new(&self.config);
        request.needs_stack_pointers = self.config.style != PYTHON_FRAME_PER_LOOP;
        request.epoch = self.codes.epoch;
        Some(request)
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        // Python's frames are on the heap, so a copy of the stack has none of them.
        let &Source::StoppedThread {
            memory,
            thread_pointer,
            stack_pointer,
        } = source
        else {
            return;
        };
        let thread = Thread {
            python: &self.config,
            memory,
            thread_pointer,
            stack_pointer,
        };
        for item in read_frames(&thread, &mut self.codes) {
            items.push(item);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        if !sample.stack.has_kernel_walker {
            names.note(
                "Python's frames are read only by the kernel walker; these stacks show the interpreter's",
            );
            return;
        }
        let native = NativeFrames::new(sample, &self.config);
        let before = frames.replacements.len();
        let is_placed = match native.place(sample.items.as_slice()) {
            Some(placement) => self.apply(&placement, frames, names).is_ok(),
            None => false,
        };
        if !is_placed {
            frames.replacements.truncate(before);
            frames.is_unread = true;
        }
        if frames.replacements.len() > before {
            self.has_read_frames = true;
            return;
        }
        // Without Python's frames, nothing tells which of the module's frames is the greenlet's
        // first.
        if let Some(&index) = native.greenlet_frames.first() {
            frames.cut_after(index, Cut::UnlinkedCallers);
        }
        if !self.has_read_frames && !native.loops.is_empty() {
            self.count_failure(sample.stack.time, names);
        }
    }

    fn take_message(&mut self, bytes: &[u8]) {
        if let Some((header, text)) = bytes.split_at_checked(size_of::<Text>()) {
            self.codes.add(&bytemuck::pod_read_unaligned(header), text);
        }
    }

    fn forget_names(&mut self) {
        self.codes.forget_names();
    }
}

impl Python {
    fn apply(
        &mut self,
        placement: &Placement,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) -> Result<(), UnknownCode> {
        for (native, item) in &placement.frames {
            if let Some(name) = self.codes.name(self.minor, item, names)? {
                frames.replace(*native, RuntimeFrame::Named(name));
            }
        }
        if let Some((last, end)) = placement.end {
            frames.end_after(last, end);
        }
        Ok(())
    }

    fn count_failure(&mut self, time: u64, names: &mut Names) {
        if let Some(requested_at) = self.requested_at
            && time > requested_at + REQUEST_DELAY
        {
            self.failures = self.failures.saturating_add(1);
        }
        if self.failures >= MANY_FAILURES {
            names.note(&format!(
                "a build of Python 3.{} is shown by its native frames; its structures are not those of the release",
                self.minor
            ));
        }
    }
}
