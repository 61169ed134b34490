//! CPython. `bpf/python.h` reads its frames, and this puts them in place of the evaluation loops
//! that run them.

mod code;
mod layout;
mod lines;
mod placement;
mod stopped;
mod threads;

use std::ops::Range;

use unspool_elf::{Dynamic, Elf, VirtualAddress};
use unspool_unwind::Cut;
use unspool_unwind_build::cold_part;

use crate::generated::Log;
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::Overlay;
use crate::runtime::Program;
use crate::runtime::Runtime;
use crate::unknown::Unknown;
use code::Codes;
use placement::{NativeStack, Placement};
use unspool_linux::bpf::RuntimeMessage;
use unspool_linux::bpf::layout::{Clue, Python, Request, Text};
use unspool_linux::perf;
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::process_memory::field;

/// After this many samples in an evaluation loop with never a frame read, the build's structures
/// are not as we expect.
const MANY_FAILURES: u32 = 20;
/// The kernel walker has a request well within this many nanoseconds of its being filled in.
const REQUEST_DELAY: u64 = 100_000_000;

/// The levels of a release whose structures are final: a candidate, and the release itself.
const FINAL_LEVELS: [u8; 2] = [0xc, 0xf];

pub(crate) fn recognise(file: &Elf, tags: &Dynamic<'_>) -> Option<Box<dyn Program>> {
    tags.export("PyCode_Type")?;
    Some(match Interpreter::examine(file, tags) {
        Ok(interpreter) => Box::new(interpreter),
        Err(release) => Box::new(Unknown(format!(
            "{release} is shown by its native frames; unspool reads CPython 3.9 to 3.14"
        ))),
    })
}

/// A build of CPython, at link-time addresses or at a process's.
#[derive(Clone)]
struct Interpreter {
    minor: u8,
    layout: Python,
}

impl Interpreter {
    /// The error names a release that we cannot read.
    fn examine(file: &Elf, tags: &Dynamic<'_>) -> Result<Self, String> {
        let read = |name, length| {
            file.read_up_to(VirtualAddress(tags.export(name)?.start), length)
                .ok()
        };
        // Before 3.11 nothing states the version, but each release exports something new.
        let minor = match read("Py_Version", 4).and_then(|bytes| field::<[u8; 4]>(&bytes, 0)) {
            Some([level, _, minor, 3]) if FINAL_LEVELS.contains(&(level >> 4)) => minor,
            Some([_, _, minor, major]) => {
                return Err(format!("a pre-release of Python {major}.{minor}"));
            }
            None if tags.export("PyIter_Send").is_some() => 10,
            None if tags.export("PyThreadState_GetFrame").is_some() => 9,
            None => return Err("Python older than 3.9".into()),
        };
        let examine = || {
            let mut layout = layout::of(
                minor,
                &read("_PyRuntime", layout::DEBUG_OFFSETS_BYTES).unwrap_or_default(),
            )?;
            layout.interpreters = tags
                .export("_PyRuntime")?
                .start
                .wrapping_add(layout.interpreters);
            layout.code_type = tags.export("PyCode_Type")?.start;
            let hot = tags.export("_PyEval_EvalFrameDefault")?;
            let cold = cold_part(file, &hot).unwrap_or_default();
            for (index, part) in [hot, cold].into_iter().enumerate() {
                layout.loop_starts[index] = part.start;
                layout.loop_bytes[index] = u32::try_from(part.end.checked_sub(part.start)?).ok()?;
            }
            Some(Self { minor, layout })
        };
        examine().ok_or_else(|| format!("Python 3.{minor}"))
    }
}

impl Program for Interpreter {
    fn start(&self, _: u32, bias: u64) -> Box<dyn Runtime> {
        let mut build = self.clone();
        let Python {
            interpreters,
            code_type,
            loop_starts: [hot, cold],
            ..
        } = &mut build.layout;
        for address in [interpreters, code_type, hot, cold] {
            *address = address.wrapping_add(bias);
        }
        Box::new(Running {
            build,
            codes: Codes::default(),
            greenlet_code: 0..0,
            requested_at: None,
            has_read_frames: false,
            failures: 0,
        })
    }
}

struct Running {
    build: Interpreter,
    codes: Codes,
    /// Empty unless the process has loaded that module.
    greenlet_code: Range<u64>,
    requested_at: Option<u64>,
    has_read_frames: bool,
    /// Samples that should have had frames, before the first that did.
    failures: u32,
}

impl Runtime for Running {
    fn request(&mut self, request: &mut Request, _: Option<&Log>) {
        request.python = self.build.layout;
        request.generation = self.codes.epoch;
        self.requested_at.get_or_insert_with(perf::now);
    }

    fn take_message(&mut self, text: &RuntimeMessage<'_>) {
        let Some((header, bytes)) = text.bytes.split_at_checked(size_of::<Text>()) else {
            return;
        };
        self.codes.add(&bytemuck::pod_read_unaligned(header), bytes);
    }

    fn read_stopped(
        &mut self,
        memory: &ProcessMemory,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Vec<Clue> {
        let python = &self.build.layout;
        let states = threads::Thread {
            python,
            memory,
            thread_pointer,
            stack_pointer,
        }
        .states();
        stopped::Reader {
            python,
            memory,
            codes: &mut self.codes,
        }
        .read(&states)
    }

    fn set_greenlet_code(&mut self, code: Range<u64>) {
        self.greenlet_code = code;
    }

    fn forget_names(&mut self) {
        self.codes.forget_names();
    }

    fn rewrite(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, names: &mut Names) {
        if !sample.has_kernel_walker {
            return names
                .note("Python's frames are read only by the kernel walker; these stacks show the interpreter's");
        }
        let native = NativeStack::new(sample, &self.build.layout, &self.greenlet_code);
        let before = overlay.stand_ins.len();
        let placement = native.place(sample.clues);
        if placement
            .and_then(|placement| self.apply(&placement, overlay, names))
            .is_none()
        {
            overlay.stand_ins.truncate(before);
            overlay.is_unread = true;
        }
        if overlay.stand_ins.len() > before {
            self.has_read_frames = true;
            return;
        }
        // Without Python's frames, nothing tells which of the module's frames is the greenlet's
        // first.
        if let Some(&frame) = native.greenlet_frames.first() {
            overlay.cut_after(frame, Cut::UnlinkedCallers);
        }
        if !self.has_read_frames && !native.loops.is_empty() {
            self.count_failure(sample.time, names);
        }
    }
}

impl Running {
    /// `None` if the texts of a frame's code have not arrived.
    fn apply(
        &mut self,
        placement: &Placement,
        overlay: &mut Overlay,
        names: &mut Names,
    ) -> Option<()> {
        for (native, clue) in &placement.frames {
            if let Some(name) = self
                .codes
                .frame(self.build.minor, clue.value, clue.small, names)
                .ok()?
            {
                overlay.name(*native, name);
            }
        }
        if let Some((last, end)) = placement.end {
            overlay.end_after(last, end);
        }
        Some(())
    }

    fn count_failure(&mut self, time: u64, names: &mut Names) {
        if self
            .requested_at
            .is_some_and(|requested| time > requested + REQUEST_DELAY)
        {
            self.failures = self.failures.saturating_add(1);
        }
        if self.failures >= MANY_FAILURES {
            names.note(&format!(
                "a build of Python 3.{} is shown by its native frames; its structures are not those of the release",
                self.build.minor
            ));
        }
    }
}
