// SPDX-License-Identifier: MIT OR GPL-2.0
// The variables of Python's reader, and what its other files have in common.
#pragma once
#include "../../runtime.h"
#include "layout.h"

enum {
  // A buffer for the start of one of CPython's structures. Its spare word lets word_in() read at any offset.
  BUFFER_BYTES = 256,
  BUFFER_WORDS = BUFFER_BYTES / 8 + 1,
  FRAME_HEAD_BYTES = 128,
  // Frames that lie next to each other are read in blocks of up to this size.
  BLOCK_BYTES = 1024,
  KNOWN_THREADS = 64,
  MAX_SUSPENDED = 128,
  // The C stack is searched in pieces of this size.
  PIECE_BYTES = 1024,
  // How many frames' links one call of a global function follows.
  LINKS_PER_ROUND = 32,
};

// The variables of throw.h.
struct throw_search {
  // The generator and the type of the suspended frame that was read last.
  u64 generator, frame_type;
  // The part of the C stack that is left to search.
  u64 start, end;
  // How many evaluation loops lie on the leaf's side of that part, and how many there are in all.
  u64 inner_loops, loops;
  u64 has_seen_generator;
  // The frame that has thrown, and how many frames lead from it to the outermost.
  u64 thrower, thrower_depth;
  // The same for a frame that is being followed outwards.
  u64 followed, followed_depth;
  // The frames that the exception has passed, outermost first. One that has been read is 0.
  u64 suspended_count, suspended[MAX_SUSPENDED];
  // The index of the best caller so far, or MAX_SUSPENDED.
  u64 chosen;
};

struct python_state {
  u64 has_several_interpreters;
  u64 thread_pointer;
  // The next interpreter, thread state and frame to look at, and the `_PyCFrame` that goes with the frame.
  u64 interpreter, thread, frame, c_frame;
  // How many frames have been read, and how many of those are suspended.
  u64 frames, suspended_frames;
  // The code object and the file name that were hashed last, with their hashes. Neighbouring frames often share them.
  u64 last_code, last_key, last_file, last_file_hash;
  // Where in its object the text that was measured last starts, its size, and that of one character.
  u64 text_start, text_bytes, text_width;
  // The start of the current frame, of its code object, and of a thread state or a text.
  u64 frame_head[BUFFER_WORDS], code[BUFFER_WORDS], scratch[BUFFER_WORDS];
  // By tid, the address of the thread state that a thread had in an earlier sample. It is checked before it is used.
  u64 threads[KNOWN_THREADS];
  // A copy of several frames, and the addresses that it is of; and the frame that was read last.
  u64 block[(BLOCK_BYTES + FRAME_HEAD_BYTES) / 8], block_start, block_bytes, callee;
  struct throw_search search;
  u64 piece[PIECE_BYTES / 8];
};

// What the parts of the reader return, besides GO_ON, PYTHON_BROKEN and PYTHON_TOO_DEEP.
enum { PYTHON_DONE = 64, NEEDS_THREAD_STATE, NEEDS_THROWER };

INLINE const struct python_config *python_config(struct cpu *cpu) { return RUNTIME_CONFIG(cpu, struct python_config); }
INLINE struct python_state *python_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct python_state); }

INLINE void add_python_item(struct cpu *cpu, u32 kind, u64 value) {
  ADD_ITEM(cpu, struct python_item, .kind = kind, .value = value);
}

// The word at `offset` in one of the buffers. A field may be smaller than a word, so the offset need not be aligned.
INLINE u64 word_in(u64 *buffer, u64 offset) { return *(u64 *)((u8 *)buffer + bounded(offset, BUFFER_BYTES)); }
