// SPDX-License-Identifier: MIT OR GPL-2.0
// The window: a copy of part of the stack, since one read of many frames costs little more than one of a word.
#pragma once
#include "state.h"

// After a frame of LARGE_FRAME bytes, the next is likely to be large too, so only AFTER_LARGE_FRAME more bytes are
// read.
enum { LARGE_FRAME = 2048, AFTER_LARGE_FRAME = 128 };

// The index of the word at `address`. It is far too large if the address is below the window or not aligned.
INLINE u64 window_index(struct cpu *cpu, u64 address) {
  u64 offset = address - READ_ONCE(cpu->window_start);
  return offset >> 3 | offset << 61;
}

INLINE u64 window_word(struct cpu *cpu, u64 index) { return cpu->window[bounded(index, WINDOW_WORDS)]; }

INLINE int fill_window(struct cpu *cpu, u64 start, u64 end) {
  u64 words = bounded((end - start) / 8, WINDOW_WORDS);
  long failed = probe_read_user(cpu->window, words * 8, start);
  cpu->window_start = start;
  cpu->window_words = failed ? 0 : words;
  return !failed;
}

// Makes the window hold `start..needed`, and as much above as is likely to be of use. False if that cannot be read.
// `frame_bytes` is the size of the frame that ends at `needed`, or 0 if that is not known.
INLINE int move_window(struct cpu *cpu, u64 start, u64 needed, u64 frame_bytes) {
  // The read stops at the end of the page: the next may be untouched, and one fault fails the whole read.
  u64 end = ((needed - 1) | (CHUNK - 1)) + 1;
  if (frame_bytes >= LARGE_FRAME && end - needed > AFTER_LARGE_FRAME)
    end = needed + AFTER_LARGE_FRAME;
  else if (cpu->root - needed < end - needed)
    end = cpu->root;
  return fill_window(cpu, start, end);
}

GLOBAL int move_window_up(u32 cpu_number, u64 start, u64 needed) {
  struct cpu *cpu = element(&cpus, cpu_number);
  return cpu && needed % 8 == 0 && move_window(cpu, start, needed, needed - cpu->registers[SP]);
}

// The lowest address that a walk from the current frame may read. A leaf's epilogue has popped registers that its rule
// still finds below the stack pointer.
INLINE u64 stack_floor(struct cpu *cpu) {
  u64 sp = cpu->registers[SP] & -8;
  return sp % CHUNK < 64 ? sp & -CHUNK : sp - 64;
}

// Most samples are on the stack of the sample before, and near enough to its root to read all of it at once. If this
// one is not, the window is left empty.
INLINE void read_whole_stack(struct cpu *cpu) {
  u64 start = stack_floor(cpu);
  cpu->window_words = 0;
  if (cpu->root - start < WINDOW_WORDS * 8)
    fill_window(cpu, start, cpu->root);
}

// Whether the window holds so many words below `end`.
INLINE int window_holds(struct cpu *cpu, u64 end, u64 words) {
  u64 top = window_index(cpu, end);
  return top <= READ_ONCE(cpu->window_words) && top >= words;
}

// Makes the window hold the leaf's part of the stack, unless it does.
INLINE void read_near_leaf(struct cpu *cpu) {
  u64 start = stack_floor(cpu), needed = (cpu->registers[SP] & -8) + 8;
  if (!window_holds(cpu, needed, (needed - start) / 8))
    move_window(cpu, start, needed, 0);
}
