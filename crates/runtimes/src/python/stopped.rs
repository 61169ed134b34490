//! Reads the frames of a thread that is waiting. Twin of `bpf/python.h`, which reads those of one
//! that is running.

use unspool_unwind::MAX_FRAMES;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::code::Codes;
use super::threads::{OWNED_BY_LOOP, State};
use unspool_linux::bpf::layout::{self, *};
use unspool_linux::process_memory::ProcessMemory;

pub(super) struct Reader<'a> {
    pub(super) python: &'a Python,
    pub(super) memory: &'a ProcessMemory,
    pub(super) codes: &'a mut Codes,
}

impl Reader<'_> {
    pub(super) fn read(&mut self, states: &[State]) -> Vec<Clue> {
        let mut clues = Vec::new();
        for state in states {
            if let Some(place) = state.place {
                clues.push(Clue {
                    kind: CLUE_INTERPRETER,
                    value: place,
                    ..Clue::default()
                });
            }
            if self
                .frames(state.frame, state.c_frame, &mut clues)
                .is_none()
            {
                clues.push(Clue {
                    kind: CLUE_BROKEN,
                    ..Clue::default()
                });
                break;
            }
        }
        clues
    }

    fn pointer(&self, base: u64, offset: u16) -> Option<u64> {
        self.memory.pointer(base.wrapping_add(offset.into()))
    }

    fn number<T: bytemuck::Pod>(&self, base: u64, offset: u16) -> Option<T> {
        self.memory.get(base.wrapping_add(offset.into()))
    }

    fn frames(&mut self, mut frame: u64, mut c_frame: u64, clues: &mut Vec<Clue>) -> Option<()> {
        let (python, clue) = (self.python, |kind, small, value| Clue {
            kind,
            frame: 0,
            small,
            value,
        });
        while frame != 0 {
            if clues.len() >= MAX_FRAMES {
                clues.push(clue(CLUE_TOO_DEEP, 0, 0));
                break;
            }
            let previous: u64 = self.number(frame, python.frame_previous)?;
            let mark: u8 = self.number(frame, python.frame_mark)?;
            if python.style == PYTHON_ENTRY_FRAMES && mark >= OWNED_BY_LOOP {
                clues.push(clue(CLUE_LOOP, 0, frame));
            } else {
                let code = self.pointer(frame, python.frame_code)? & !7;
                let first = match (python.style, python.code_copies) {
                    (PYTHON_FRAME_PER_LOOP, _) => 0,
                    (_, PYTHON_ABSENT) => code.wrapping_add(python.code_instructions.into()),
                    (_, copies) => {
                        let index: u32 = self.number(frame, python.frame_copy)?;
                        self.pointer(
                            self.pointer(code, copies)?
                                .wrapping_add(8 * u64::from(index)),
                            8,
                        )?
                    }
                };
                let place = self
                    .number::<u32>(frame, python.frame_instruction)?
                    .wrapping_sub(first as u32);
                clues.push(clue(CLUE_PYTHON, place, self.identify(code)?));
                if python.style == PYTHON_C_FRAMES
                    && mark != 0
                    && let Some(outer) = self.pointer(c_frame, python.c_frame_previous)
                    && self.number(outer, python.c_frame_frame) == Some(previous)
                {
                    clues.push(clue(CLUE_LOOP, 0, c_frame));
                    c_frame = outer;
                }
                if python.style == PYTHON_FRAME_PER_LOOP
                    && self.is_thrown_through(frame, previous)?
                {
                    clues.push(clue(CLUE_SUSPENDED, 0, 0));
                }
            }
            frame = previous;
        }
        Some(())
    }

    /// For 3.9 and 3.10. Twin of `leave_generator_frame` in `bpf/python_throw.h`, but for its
    /// search of the stack.
    fn is_thrown_through(&self, frame: u64, previous: u64) -> Option<bool> {
        const FRAME_EXECUTING: u8 = 0;

        let python = self.python;
        if self.pointer(frame, python.frame_generator).is_none() {
            return Some(false);
        }
        if python.generator_running != PYTHON_ABSENT {
            return Some(previous == 0 && self.pointer(frame, python.frame_saved_stack).is_some());
        }
        let depth: i32 = self.number(frame, python.frame_saved_stack)?;
        Some(depth > 0 && self.number::<u8>(frame, python.frame_state)? == FRAME_EXECUTING)
    }

    /// The key under which the code object's texts are now known.
    fn identify(&mut self, code: u64) -> Option<u64> {
        let python = self.python;
        self.pointer(code, python.object_type)
            .filter(|&kind| kind == python.code_type)?;
        let first_line: u32 = self.number(code, python.code_first_line)?;
        let read = |which: u16, offset| {
            let (object, mut start, mut width) =
                (self.pointer(code, offset)?, python.bytes_data, 1);
            if which != TEXT_LINES {
                let state =
                    self.number::<u32>(object, python.string_state)? >> python.string_kind_bit;
                width = if state & 8 != 0 { state as u16 & 7 } else { 0 };
                start = if state & 16 != 0 {
                    python.string_ascii_data
                } else {
                    python.string_other_data
                };
            }
            let length = self
                .number::<usize>(object, python.text_length)?
                .saturating_mul(width.into());
            Some((
                which,
                width,
                self.memory.up_to(
                    object.wrapping_add(start.into()),
                    length.min(MAX_TEXT_BYTES - 1),
                )?,
            ))
        };
        let texts = [
            read(TEXT_NAME, python.code_name)?,
            read(TEXT_FILE, python.code_file)?,
            read(TEXT_LINES, python.code_lines)?,
        ];
        let key = texts
            .iter()
            .fold(first_line.into(), |key, (.., bytes)| hash(bytes, key));
        for (which, width, bytes) in texts {
            self.codes.add(
                &layout::Text {
                    key,
                    first_line,
                    which,
                    width,
                },
                &bytes,
            );
        }
        Some(key)
    }
}
