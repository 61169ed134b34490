//! CPython. `bpf/python.h` reads its frames, and this puts them in place of the evaluation loops that run them.

mod code;
mod layout;
mod lines;
mod stopped;

use std::ops::Range;

use unspool_elf::{Dynamic, Elf, VirtualAddress};
use unspool_unwind::{Cut, End, cold_part};

use super::remote::field;
use super::{Evidence, Names, Overlay, Program, Remote, Runtime};
use crate::generated::Log;
use crate::kernel::Text;
use crate::kernel::layout::{
    CLUE_BROKEN, CLUE_LOOP, CLUE_PYTHON, CLUE_TOO_DEEP, Clue, PYTHON_FRAME_PER_LOOP, Python, Request,
};
use code::Codes;

/// The levels of a release whose structures are final: a candidate, and the release itself.
const FINAL_LEVELS: [u8; 2] = [0xc, 0xf];

pub(super) fn recognise(file: &Elf, tags: &Dynamic<'_>) -> Option<Box<dyn Program>> {
    tags.export("PyCode_Type")?;
    Some(match Interpreter::examine(file, tags) {
        Ok(interpreter) => Box::new(interpreter),
        Err(release) => {
            Box::new(Unknown(format!("{release} is shown by its native frames; unspool reads CPython 3.9 to 3.14")))
        }
    })
}

/// A build of CPython, at link-time addresses or at a process's.
#[derive(Clone)]
struct Interpreter {
    minor: u8,
    layout: Python,
    /// The code of `_PyEval_EvalFrameDefault`.
    loop_parts: Vec<Range<u64>>,
}

impl Interpreter {
    /// The error names a release that we cannot read.
    fn examine(file: &Elf, tags: &Dynamic<'_>) -> Result<Self, String> {
        let read = |name, length| file.read_up_to(VirtualAddress(tags.export(name)?.start), length).ok();
        // Before 3.11 nothing states the version, but each release exports something new.
        let minor = match read("Py_Version", 4).and_then(|bytes| field::<[u8; 4]>(&bytes, 0)) {
            Some([level, _, minor, 3]) if FINAL_LEVELS.contains(&(level >> 4)) => minor,
            Some([_, _, minor, major]) => return Err(format!("a pre-release of Python {major}.{minor}")),
            None if tags.export("PyIter_Send").is_some() => 10,
            None if tags.export("PyThreadState_GetFrame").is_some() => 9,
            None => return Err("Python older than 3.9".into()),
        };
        let examine = || {
            let layout = layout::of(minor, &read("_PyRuntime", layout::DEBUG_OFFSETS_BYTES).unwrap_or_default())?;
            let interpreters = tags.export("_PyRuntime")?.start.wrapping_add(layout.interpreters);
            let layout = Python { interpreters, code_type: tags.export("PyCode_Type")?.start, ..layout };
            let main = tags.export("_PyEval_EvalFrameDefault")?;
            Some(Self { minor, layout, loop_parts: cold_part(file, &main).into_iter().chain([main]).collect() })
        };
        examine().ok_or_else(|| format!("Python 3.{minor}"))
    }
}

impl Program for Interpreter {
    fn start(&self, _: u32, bias: u64) -> Box<dyn Runtime> {
        let mut build = self.clone();
        let parts = build.loop_parts.iter_mut().flat_map(|part| [&mut part.start, &mut part.end]);
        for address in parts.chain([&mut build.layout.interpreters, &mut build.layout.code_type]) {
            *address = address.wrapping_add(bias);
        }
        Box::new(Running { build, codes: Codes::default(), has_side_stacks: false })
    }
}

struct Running {
    build: Interpreter,
    codes: Codes,
    /// It has been seen to run frames that do not lead to those of the outer loops, as greenlets do.
    has_side_stacks: bool,
}

impl Runtime for Running {
    fn request(&mut self, request: &mut Request, _: Option<&Log>) {
        (request.python, request.generation) = (self.build.layout, self.codes.epoch);
    }

    fn take_text(&mut self, text: &Text<'_>) {
        self.codes.add(text.header, text.bytes);
    }

    fn read_stopped(&mut self, memory: &Remote, thread_pointer: u64) -> Vec<Clue> {
        stopped::Reader { python: &self.build.layout, memory, codes: &mut self.codes }.read(thread_pointer)
    }

    fn forget_names(&mut self) {
        self.codes.forget_names();
    }

    fn rewrite(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, names: &mut Names) {
        if !sample.has_kernel_walker {
            return names
                .note("Python's frames are read only by the kernel walker; these stacks show the interpreter's");
        }
        let before = overlay.stand_ins.len();
        if self.place(sample, overlay, names).is_none() {
            overlay.stand_ins.truncate(before);
            overlay.is_unread = true;
        }
    }
}

impl Running {
    /// `None` if the frames do not fit the native stack.
    fn place(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, names: &mut Names) -> Option<()> {
        let last = sample.clues.last().map(|clue| clue.kind);
        if last == Some(CLUE_BROKEN) {
            return None;
        }
        let is_whole = sample.end == End::Root && last != Some(CLUE_TOO_DEEP);
        let Interpreter { minor, layout, loop_parts } = &self.build;
        let is_loop =
            |&index: &usize| loop_parts.iter().any(|part| part.contains(&sample.frames[index].lookup_address().0));
        let loops_from = |first| (first..sample.frames.len()).filter(is_loop);
        let is_one_each = layout.style == PYTHON_FRAME_PER_LOOP;

        let mut next = 0;
        if is_one_each && is_whole {
            let frames = sample.clues.iter().filter(|clue| clue.kind == CLUE_PYTHON).count();
            let spare = loops_from(0).count().checked_sub(frames)?;
            // The innermost loop has no frame while it starts and ends, and then calls next to nothing.
            let between = loops_from(0).next().filter(|&innermost| spare == 1 && innermost <= 1);
            self.has_side_stacks |= frames > 0 && spare > usize::from(between.is_some());
            next = between.filter(|_| !self.has_side_stacks).map_or(0, |innermost| innermost + 1);
        }
        let groups =
            sample.clues.split_inclusive(|clue| clue.kind == if is_one_each { CLUE_PYTHON } else { CLUE_LOOP });
        for group in groups.filter(|group| group.iter().any(|clue| clue.kind == CLUE_PYTHON)) {
            let native = match group.last() {
                Some(clue) if clue.kind == CLUE_LOOP => holder(sample.stack_pointers, next, clue.value),
                Some(clue) if is_one_each || clue.kind == CLUE_TOO_DEEP => loops_from(next).next(),
                _ => return None,
            };
            let Some(native) = native else { return (sample.end != End::Root).then_some(()) };
            for clue in group.iter().filter(|clue| clue.kind == CLUE_PYTHON) {
                let frame = self.codes.frame(*minor, clue.value, clue.small, names).ok()?;
                frame.into_iter().for_each(|name| overlay.name(native, name));
            }
            next = native + 1;
        }
        if last == Some(CLUE_TOO_DEEP) {
            overlay.cut_after(next.checked_sub(1)?, Cut::TooDeep);
        }
        Some(())
    }
}

/// The index of the frame, from `first` on, whose part of the stack holds `address`.
fn holder(stack_pointers: &[u64], first: usize, address: u64) -> Option<usize> {
    let holds = |pair: &[u64]| pair[0] != 0 && (pair[0]..pair[1]).contains(&address);
    Some(first + stack_pointers.get(first..)?.windows(2).position(holds)?)
}

/// A release that we cannot read, with the note that says so.
#[derive(Clone)]
struct Unknown(String);

impl Program for Unknown {
    fn start(&self, _: u32, _: u64) -> Box<dyn Runtime> {
        Box::new(self.clone())
    }
}

impl Runtime for Unknown {
    fn request(&mut self, _: &mut Request, _: Option<&Log>) {}

    fn rewrite(&mut self, _: &Evidence<'_>, _: &mut Overlay, names: &mut Names) {
        names.note(&self.0);
    }
}
