// SPDX-License-Identifier: MIT OR GPL-2.0
// What Python's reader shares with user space. A test checks crates/runtimes/src/python/layout.rs against this file.
#pragma once
#include "../../layout.h"

enum { PYTHON_RUNTIME = 1 };

// An evaluation loop is one call of the C function `_PyEval_EvalFrameDefault`. Releases differ in how they show which
// loop runs a frame.
enum {
  // 3.9 and 3.10 do not show it, but each frame has a loop of its own.
  PYTHON_FRAME_PER_LOOP = 1,
  // 3.11 marks the frame with which a loop starts, and each loop keeps a `_PyCFrame` on the C stack.
  PYTHON_C_FRAMES,
  // From 3.12, each loop adds a frame of its own to the list, which lies on the C stack.
  PYTHON_ENTRY_FRAMES,
};

// The offset of a field that the release does not have.
enum { PYTHON_ABSENT = 0xffff };

// Addresses in the process, and offsets in CPython's structures. crates/runtimes/src/python/offsets.c gives the field
// of CPython that each offset is of.
struct python_config {
  // The addresses of `_PyRuntime.interpreters.head` and of `PyCode_Type`.
  u64 interpreters, code_type;
  // The code of the evaluation loop, and the part of it that the compiler has set apart as cold.
  u64 hot_loop_start, cold_loop_start;
  u32 hot_loop_bytes, cold_loop_bytes;
  u16 style, has_code_versions, object_type, interpreter_next, interpreter_threads;
  u16 thread_previous, thread_next, thread_interpreter, thread_id, thread_frame, c_frame_frame, c_frame_previous;
  u16 frame_bytes, frame_previous, frame_code, frame_instruction, frame_mark, frame_copy;
  u16 code_first_line, code_name, code_file, code_lines, code_instructions, code_copies;
  u16 text_length, string_state, string_kind_bit, string_ascii_data, string_other_data, bytes_data;
  // For PYTHON_FRAME_PER_LOOP. Only 3.9 has the last.
  u16 frame_generator, frame_saved_stack, frame_state, generator_running;
  // Before 3.12 the GIL lies `gil` bytes after `interpreters`, and since then an interpreter points to it from there.
  u16 gil, has_gil_in_interpreter, gil_holder;
  // PYTHON_ABSENT before 3.11.
  u16 thread_native_id;
  u16 unused[2];
};

// Values of a frame's `owner`. The frame that an evaluation loop keeps on the C stack has the second or a higher one.
enum { PYTHON_OWNED_BY_GENERATOR = 1, PYTHON_OWNED_BY_LOOP = 3 };
// A value of a frame's `f_state` in 3.10.
enum { PYTHON_FRAME_EXECUTING = 0 };
// The bits of a string's `state`, counted from `string_kind_bit`. The kind is the width of a character.
enum { PYTHON_STRING_KIND = 7, PYTHON_STRING_COMPACT = 8, PYTHON_STRING_ASCII = 16 };

// The kinds of item. A sample's items list the thread's frames, innermost first.
enum {
  // A Python frame. `value` is the key of its code object, and `instruction` is where it is in that.
  PYTHON_FRAME = 1,
  // The frames since the last item of this kind are run by the native frame whose part of the stack holds `value`.
  PYTHON_LOOP,
  // These two end a list that does not reach the outermost frame.
  PYTHON_BROKEN,
  PYTHON_TOO_DEEP,
  // No loop runs the last frame: an exception is being thrown through it. This is only for PYTHON_FRAME_PER_LOOP.
  PYTHON_SUSPENDED,
  // In a process with several interpreters, this starts the frames of each. `value` is where on the stack they run, or
  // PYTHON_OUTERMOST.
  PYTHON_INTERPRETER,
  // This starts a list that lacks its innermost frames. Only user space makes those.
  PYTHON_LEFT_OUT,
  // This may come before all the others in the stack of a wait. `value` is the id that the thread which holds the GIL
  // has in its own pid namespace.
  PYTHON_GIL_HOLDER,
};

// The `instruction` of a frame that may be anywhere in its code.
#define PYTHON_SOMEWHERE (1u << 31)

#define PYTHON_OUTERMOST (~0ull)

struct python_item {
  u32 kind;
  u32 instruction;
  u64 value;
};

// The three texts of a code object, in the order in which they are sent: its name, its file and its table of lines.
enum { PYTHON_TEXT_NAME, PYTHON_TEXT_FILE, PYTHON_TEXT_LINES };
enum { PYTHON_MAX_TEXT_BYTES = 16 << 10 };

// Starts a message. One of a code object's texts follows, in characters of `width` bytes.
struct python_text {
  u64 key;
  u32 first_line;
  u16 which;
  u16 width;
};
