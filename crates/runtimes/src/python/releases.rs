//! Where each release of CPython keeps what the kernel walker reads. The structures are the same on
//! both architectures. `offsets.c` names the field of CPython that each offset is of, and a test
//! compares them with each release's headers.

use super::layout::{
    Config, PYTHON_ABSENT, PYTHON_C_FRAMES, PYTHON_ENTRY_FRAMES, PYTHON_FRAME_PER_LOOP,
};
use crate::memory::field;

/// More than any `_Py_DebugOffsets` that we read.
pub(super) const DEBUG_OFFSETS_BYTES: u64 = 1024;

/// The offsets of Python 3.`minor`, with that of `interpreters.head` in `_PyRuntime` as
/// `interpreters`. From 3.13, `runtime` is the start of that variable, which holds them.
pub(super) fn offsets_of(minor: u8, runtime: &[u8]) -> Option<Config> {
    let common = Config {
        style: PYTHON_ENTRY_FRAMES,
        has_code_versions: (minor >= 12).into(),
        object_type: 8,
        thread_next: 8,
        thread_interpreter: 16,
        c_frame_frame: PYTHON_ABSENT,
        code_copies: PYTHON_ABSENT,
        text_length: 16,
        string_state: 32,
        string_kind_bit: 2,
        string_ascii_data: 48,
        string_other_data: 72,
        bytes_data: 32,
        has_gil_in_interpreter: (minor >= 12).into(),
        gil: 320,
        gil_holder: 8,
        ..Config::default()
    };
    let frame_per_loop = Config {
        style: PYTHON_FRAME_PER_LOOP,
        interpreters: 32,
        interpreter_threads: 8,
        thread_id: 176,
        thread_frame: 24,
        frame_previous: 24,
        frame_code: 32,
        code_first_line: 40,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        ..common
    };
    let with_c_frames = Config {
        interpreters: 40,
        thread_frame: 56,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        ..common
    };
    let mut config = match minor {
        9 => Config {
            frame_instruction: 104,
            frame_generator: 96,
            frame_saved_stack: 72,
            frame_state: 116,
            generator_running: 24,
            ..frame_per_loop
        },
        10 => Config {
            frame_instruction: 96,
            frame_generator: 88,
            frame_saved_stack: 80,
            frame_state: 108,
            generator_running: PYTHON_ABSENT,
            ..frame_per_loop
        },
        11 => Config {
            style: PYTHON_C_FRAMES,
            interpreter_threads: 16,
            thread_id: 152,
            c_frame_frame: 8,
            c_frame_previous: 16,
            frame_previous: 48,
            frame_code: 32,
            frame_instruction: 56,
            frame_mark: 68,
            code_first_line: 72,
            code_instructions: 184,
            ..with_c_frames
        },
        12 => Config {
            interpreter_threads: 72,
            gil: 384,
            thread_id: 136,
            c_frame_frame: 0,
            frame_previous: 8,
            frame_instruction: 56,
            frame_mark: 70,
            code_first_line: 68,
            code_instructions: 192,
            string_ascii_data: 40,
            string_other_data: 56,
            ..with_c_frames
        },
        13..=15 => stated(minor, runtime, common)?,
        _ => return None,
    };
    config.thread_native_id = if minor >= 11 {
        config.thread_id + 8
    } else {
        PYTHON_ABSENT
    };
    // The kernel walker reads a frame as far as the last field that it needs. In 3.11 the frame's
    // owner follows its mark.
    let ends = [
        config.frame_previous + 8,
        config.frame_code + 8,
        config.frame_instruction + 8,
        config.frame_mark + 2,
        config.frame_copy + 4,
    ];
    config.frame_bytes = ends.into_iter().max()?;
    Some(config)
}

/// Reads `_Py_DebugOffsets`, whose own layout is fixed within a release.
fn stated(minor: u8, runtime: &[u8], common: Config) -> Option<Config> {
    if !runtime.starts_with(b"xdebugpy") {
        return None;
    }
    // The offset that is stated in the word with these indices in 3.13, 3.14 and 3.15.
    let word = |indices: [u64; 3]| {
        let index = indices[usize::from(minor - 13)];
        let offset: u64 = field(runtime, 8 * index)?;
        u16::try_from(offset)
            .ok()
            .filter(|&offset| offset < 1 << 15)
    };
    let is_free_threaded = word([2, 2, 2])? != 0;
    let has_copies = minor >= 14 && is_free_threaded;
    Some(Config {
        interpreters: word([5, 5, 5])?.into(),
        interpreter_next: word([8, 8, 8])?,
        interpreter_threads: word([9, 9, 9])?,
        gil: word([14, 15, 15])?,
        // Both offsets are from the start of the interpreter.
        gil_holder: word([18, 19, 19])?.checked_sub(word([15, 16, 16])?)?,
        thread_previous: word([20, 23, 23])?,
        thread_next: word([21, 24, 24])?,
        thread_interpreter: word([22, 25, 25])?,
        thread_frame: word([23, 26, 26])?,
        thread_id: word([24, 27, 30])?,
        frame_previous: word([29, 32, 40])?,
        frame_code: word([30, 33, 41])?,
        frame_instruction: word([31, 34, 42])?,
        frame_mark: word([33, 36, 44])?,
        frame_copy: if has_copies { word([0, 38, 46])? } else { 0 },
        code_file: word([35, 40, 48])?,
        code_name: word([37, 42, 50])?,
        code_lines: word([38, 43, 51])?,
        code_first_line: word([39, 44, 52])?,
        code_instructions: word([43, 48, 56])?,
        code_copies: if has_copies {
            word([0, 49, 57])?
        } else {
            PYTHON_ABSENT
        },
        object_type: word([45, 51, 59])?,
        bytes_data: word([66, 76, 88])?,
        string_state: word([68, 78, 90])?,
        string_kind_bit: if has_copies { 8 } else { 2 },
        text_length: word([69, 79, 91])?,
        string_ascii_data: word([70, 80, 92])?,
        string_other_data: word([70, 80, 92])? + 16,
        ..common
    })
}
