//! Reads the frames of a thread that is waiting. Twin of `bpf/runtimes/python/python.h`, which
//! reads those of one that is running.

use unspool_unwind::MAX_FRAMES;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::code::Codes;
use super::layout::{
    Item, PYTHON_ABSENT, PYTHON_BROKEN, PYTHON_C_FRAMES, PYTHON_ENTRY_FRAMES, PYTHON_FRAME,
    PYTHON_FRAME_EXECUTING, PYTHON_FRAME_PER_LOOP, PYTHON_INTERPRETER, PYTHON_LEFT_OUT,
    PYTHON_LOOP, PYTHON_MAX_TEXT_BYTES, PYTHON_OWNED_BY_LOOP, PYTHON_SOMEWHERE,
    PYTHON_STRING_ASCII, PYTHON_STRING_COMPACT, PYTHON_STRING_KIND, PYTHON_SUSPENDED,
    PYTHON_TEXT_FILE, PYTHON_TEXT_LINES, PYTHON_TEXT_NAME, PYTHON_TOO_DEEP, Text,
};
use super::threads::{State, Thread};
use crate::settled::Watchable;

/// The items that the kernel walker would have sent. The texts of their code go into `codes`.
pub(super) fn read_frames(thread: &Thread<'_>, codes: &mut Codes) -> Vec<Item> {
    let mut reader = Reader {
        thread,
        codes,
        items: Vec::new(),
    };
    for state in thread.states() {
        if let Some(place) = state.place {
            reader.add(PYTHON_INTERPRETER, place);
        }
        if reader.read_state(&state).is_none() {
            reader.add(PYTHON_BROKEN, 0);
            break;
        }
    }
    reader.items
}

impl Watchable for Item {
    const LEFT_OUT: Self = Self {
        kind: PYTHON_LEFT_OUT,
        instruction: 0,
        value: 0,
    };

    fn value(&self) -> u64 {
        self.value
    }

    fn position(&self) -> Option<u32> {
        (self.kind == PYTHON_FRAME).then_some(self.instruction)
    }

    fn forget_position(&mut self) {
        self.instruction = PYTHON_SOMEWHERE;
    }

    fn is_unusable(&self) -> bool {
        matches!(self.kind, PYTHON_BROKEN | PYTHON_INTERPRETER)
    }
}

struct Reader<'a> {
    thread: &'a Thread<'a>,
    codes: &'a mut Codes,
    items: Vec<Item>,
}

/// The characters of a string, or the content of a `bytes` object.
pub(super) struct Characters {
    pub(super) width: u16,
    pub(super) bytes: Vec<u8>,
}

impl Reader<'_> {
    fn add(&mut self, kind: u32, value: u64) {
        self.items.push(Item {
            kind,
            instruction: 0,
            value,
        });
    }

    /// `None` if the list of frames is broken.
    fn read_state(&mut self, state: &State) -> Option<()> {
        let thread = self.thread;
        let python = thread.python;
        let mut frame = state.frame;
        let mut c_frame = state.c_frame;
        while frame != 0 {
            if self.items.len() >= MAX_FRAMES {
                self.add(PYTHON_TOO_DEEP, 0);
                break;
            }
            let previous: u64 = thread.number(frame, python.frame_previous)?;
            let mark: u8 = thread.number(frame, python.frame_mark)?;
            if python.style == PYTHON_ENTRY_FRAMES && mark >= PYTHON_OWNED_BY_LOOP {
                self.add(PYTHON_LOOP, frame);
            } else {
                self.read_frame(frame)?;
            }
            // Twin of `leave_entry_frame`.
            if python.style == PYTHON_C_FRAMES
                && mark != 0
                && let Some(outer) = thread.pointer(c_frame, python.c_frame_previous)
                && thread.number(outer, python.c_frame_frame) == Some(previous)
            {
                self.add(PYTHON_LOOP, c_frame);
                c_frame = outer;
            }
            if python.style == PYTHON_FRAME_PER_LOOP && self.is_thrown_through(frame, previous)? {
                self.add(PYTHON_SUSPENDED, 0);
            }
            frame = previous;
        }
        Some(())
    }

    fn read_frame(&mut self, frame: u64) -> Option<()> {
        let thread = self.thread;
        // From 3.14 the low bits are a tag.
        let code = thread.pointer(frame, thread.python.frame_code)? & !7;
        let first = self.first_instruction(frame, code)?;
        let current: u32 = thread.number(frame, thread.python.frame_instruction)?;
        let key = self.identify(code)?;
        self.items.push(Item {
            kind: PYTHON_FRAME,
            instruction: current.wrapping_sub(first as u32),
            value: key,
        });
        Some(())
    }

    /// The address from which the instruction of `frame` counts.
    fn first_instruction(&self, frame: u64, code: u64) -> Option<u64> {
        let thread = self.thread;
        let python = thread.python;
        if python.style == PYTHON_FRAME_PER_LOOP {
            return Some(0);
        }
        if python.code_copies == PYTHON_ABSENT {
            return Some(code.wrapping_add(python.code_instructions.into()));
        }
        // A free-threaded build gives threads their own copies of the instructions. The array of
        // those has its length in its first word.
        let index: u32 = thread.number(frame, python.frame_copy)?;
        let copies = thread.pointer(code, python.code_copies)?;
        let slot = copies.wrapping_add(8 + 8 * u64::from(index));
        thread.memory.pointer(slot)
    }

    /// For 3.9 and 3.10. Twin of `leave_generator_frame` in `bpf/runtimes/python/throw.h`, but for
    /// its search of the stack.
    fn is_thrown_through(&self, frame: u64, previous: u64) -> Option<bool> {
        let thread = self.thread;
        let python = thread.python;
        if thread.pointer(frame, python.frame_generator).is_none() {
            return Some(false);
        }
        if python.generator_running != PYTHON_ABSENT {
            return Some(
                previous == 0 && thread.pointer(frame, python.frame_saved_stack).is_some(),
            );
        }
        let depth: i32 = thread.number(frame, python.frame_saved_stack)?;
        Some(depth > 0 && thread.number::<u8>(frame, python.frame_state)? == PYTHON_FRAME_EXECUTING)
    }

    /// Reads the texts of a code object, and gives the key under which they are known from now on.
    fn identify(&mut self, code: u64) -> Option<u64> {
        let thread = self.thread;
        let python = thread.python;
        if thread.pointer(code, python.object_type)? != python.code_type {
            return None;
        }
        let first_line: u32 = thread.number(code, python.code_first_line)?;
        let name = read_string(thread, thread.pointer(code, python.code_name)?)?;
        let file = read_string(thread, thread.pointer(code, python.code_file)?)?;
        let lines = thread.pointer(code, python.code_lines)?;
        let lines = read_characters(thread, lines, python.bytes_data, 1)?;
        let texts = [
            (PYTHON_TEXT_NAME, name),
            (PYTHON_TEXT_FILE, file),
            (PYTHON_TEXT_LINES, lines),
        ];
        let mut key = first_line.into();
        for (_, text) in &texts {
            key = xxh3_64_with_seed(&text.bytes, key);
        }
        for (which, text) in texts {
            let header = Text {
                key,
                first_line,
                which,
                width: text.width,
            };
            self.codes.add(&header, &text.bytes);
        }
        Some(key)
    }
}

pub(super) fn read_string(thread: &Thread<'_>, object: u64) -> Option<Characters> {
    let python = thread.python;
    let state = thread.number::<u32>(object, python.string_state)? >> python.string_kind_bit;
    // A string that is not compact has its characters elsewhere, and is taken to be empty.
    let mut width = 0;
    if state & PYTHON_STRING_COMPACT != 0 {
        width = (state & PYTHON_STRING_KIND) as u16;
    }
    let start = if state & PYTHON_STRING_ASCII != 0 {
        python.string_ascii_data
    } else {
        python.string_other_data
    };
    read_characters(thread, object, start, width)
}

/// The characters are at the offset `start` in `object`.
fn read_characters(thread: &Thread<'_>, object: u64, start: u16, width: u16) -> Option<Characters> {
    let count: usize = thread.number(object, thread.python.text_length)?;
    let length = count.saturating_mul(width.into());
    let address = object.wrapping_add(start.into());
    let bytes = thread
        .memory
        .up_to(address, length.min(PYTHON_MAX_TEXT_BYTES - 1))?;
    Some(Characters { width, bytes })
}
