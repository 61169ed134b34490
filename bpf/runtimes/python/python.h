// SPDX-License-Identifier: MIT OR GPL-2.0
// CPython. This reads the frames of the current thread, each as the key of its code object and an instruction's offset.
// crates/runtimes/src/python supplies the offsets, and puts the frames among the native ones. Its stopped.rs is the
// twin of this file, for a thread that is waiting.
#pragma once
#include "code.h"
#include "threads.h"
#include "throw.h"

enum {
  PYTHON_FRAMES_PER_ROUND = 48,
  // Enough for the deepest stack, the longest search for thread states, and some changes between the two.
  PYTHON_ROUNDS = 128,
  // One frame, what may follow it, and the item that ends the list.
  PYTHON_ITEMS_PER_FRAME = 4,
};

// In 3.11 a frame is marked when a loop starts with it. But a generator's frame keeps the mark while it is suspended,
// and an exception that is thrown through it links it into the list with no loop of its own. So a marked frame ends a
// loop's frames only if the next loop's `_PyCFrame` points to its caller.
INLINE int leave_entry_frame(struct cpu *cpu, const struct python_config *python) {
  struct python_state *state = python_state(cpu);
  u64 outer = peek(state->c_frame + python->c_frame_previous);
  if (outer && peek(outer + python->c_frame_frame) == state->frame) {
    add_python_item(cpu, PYTHON_LOOP, state->c_frame);
    state->c_frame = outer;
    return GO_ON;
  }
  u8 owner = word_in(state->frame_head, python->frame_mark + 1);
  return owner == PYTHON_OWNED_BY_GENERATOR ? GO_ON : PYTHON_BROKEN;
}

// The address from which the instruction of the frame in `frame_head` counts.
INLINE u64 first_instruction(const struct python_config *python, struct python_state *state, u64 code) {
  // A free-threaded build gives threads their own copies of the instructions.
  if (python->code_copies != PYTHON_ABSENT) {
    u64 index = (u32)word_in(state->frame_head, python->frame_copy);
    return peek(peek(code + python->code_copies) + 8 + 8 * index);
  }
  return python->style == PYTHON_FRAME_PER_LOOP ? 0 : code + python->code_instructions;
}

// Reads the start of `frame` into `frame_head`. From 3.11 a thread keeps most of its frames in a stack of their own,
// each above its caller, so one read can serve several.
INLINE int read_frame_head(const struct python_config *python, struct python_state *state, u64 frame) {
  u64 bytes = bounded(python->frame_bytes, FRAME_HEAD_BYTES);
  int follows_callee = state->callee - frame < BLOCK_BYTES;
  state->callee = frame;
  if (frame - state->block_start >= state->block_bytes) {
    if (!follows_callee || python->style == PYTHON_FRAME_PER_LOOP)
      return !probe_read_user(state->frame_head, bytes, frame);
    // The page before may be unmapped.
    u64 below = bounded(frame % CHUNK < BLOCK_BYTES ? frame % CHUNK : BLOCK_BYTES - 8, BLOCK_BYTES);
    state->block_start = frame - below;
    state->block_bytes = below + 1;
    if (probe_read_user(state->block, below + bytes, frame - below))
      return 0;
  }
  u64 offset = frame - READ_ONCE(state->block_start);
  __builtin_memcpy(state->frame_head, &state->block[bounded(offset / 8, BLOCK_BYTES / 8)], FRAME_HEAD_BYTES);
  return offset % 8 == 0;
}

// Adds the items of one frame, and moves to its caller.
GLOBAL int python_read_frame(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_BROKEN;
  const struct python_config *python = python_config(cpu);
  struct python_state *state = python_state(cpu);
  u64 frame = state->frame;
  if (!frame)
    return NEEDS_THREAD_STATE;
  if (state->frames >= MAX_FRAMES || !has_room_for_items(cpu, PYTHON_ITEMS_PER_FRAME * sizeof(struct python_item)))
    return PYTHON_TOO_DEEP;
  if (!read_frame_head(python, state, frame))
    return PYTHON_BROKEN;
  state->frame = word_in(state->frame_head, python->frame_previous);
  u8 mark = word_in(state->frame_head, python->frame_mark);
  if (python->style == PYTHON_ENTRY_FRAMES && mark >= PYTHON_OWNED_BY_LOOP) {
    add_python_item(cpu, PYTHON_LOOP, frame);
    return GO_ON;
  }

  // From 3.14 the low bits are a tag.
  u64 code = word_in(state->frame_head, python->frame_code) & -8;
  if (code != state->last_code) {
    state->last_code = code;
    state->last_key = identify_code(cpu_number, code);
  }
  if (!state->last_key)
    return PYTHON_BROKEN;
  u32 instruction = word_in(state->frame_head, python->frame_instruction) - first_instruction(python, state, code);
  ADD_ITEM(cpu, struct python_item, .kind = PYTHON_FRAME, .instruction = instruction, .value = state->last_key);
  state->frames++;

  if (python->style == PYTHON_C_FRAMES && mark)
    return leave_entry_frame(cpu, python);
  if (python->style == PYTHON_FRAME_PER_LOOP && word_in(state->frame_head, python->frame_generator))
    return leave_generator_frame(cpu_number, frame);
  return GO_ON;
}

GLOBAL int python_read_some_frames(u32 cpu_number) {
  int outcome = GO_ON;
  for (u64 i = 0; i < PYTHON_FRAMES_PER_ROUND && outcome == GO_ON; i++)
    outcome = python_read_frame(cpu_number);
  return outcome;
}

// Reads the frames of each thread state that the thread runs, and says how that ended.
INLINE int python_read_thread(u32 cpu_number) {
  int outcome = first_thread_state(cpu_number);
  for (u64 i = 0; i < PYTHON_ROUNDS; i++) {
    if (outcome == GO_ON)
      outcome = python_read_some_frames(cpu_number);
    else if (outcome == NEEDS_THREAD_STATE)
      outcome = next_thread_state(cpu_number);
    else if (outcome == NEEDS_THROWER)
      outcome = find_thrower(cpu_number);
    else
      break;
  }
  return outcome;
}

// A thread that wants the GIL waits for 5 ms at a time, so most such waits end with a timer, and nothing else would
// tell who had it. With several interpreters there may be several GILs.
GLOBAL int python_read_gil_holder(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  u64 interpreter = peek(python->interpreters);
  if (peek(interpreter + python->interpreter_next))
    return 0;
  u64 gil = python->has_gil_in_interpreter ? peek(interpreter + python->gil) : python->interpreters + python->gil;
  // `locked` follows `last_holder`.
  if ((s32)peek(gil + python->gil_holder + 8) != 1)
    return 0;
  u64 holder = peek(gil + python->gil_holder);
  u64 id_at = python->thread_native_id != PYTHON_ABSENT ? holder + python->thread_native_id
                                                        : peek(holder + python->thread_id) + TID_IN_THREAD;
  add_python_item(cpu, PYTHON_GIL_HOLDER, (u32)peek(id_at));
  return 0;
}

INLINE void python_read(struct cpu *cpu, u32 cpu_number) {
  if (is_switch(&cpu->sample))
    python_read_gil_holder(cpu_number);
  struct python_state *state = python_state(cpu);
  state->frames = 0;
  state->suspended_frames = 0;
  state->block_bytes = 0;
  state->callee = 0;
  state->last_code = 0;
  state->last_key = 0;
  state->last_file = 0;
  state->search.thrower = 0;
  // User space reads a new thread's name, while the thread is there.
  tell_if_new(cpu, key_in_process(cpu, cpu->sample.tid));
  int outcome = python_read_thread(cpu_number);
  if (outcome == PYTHON_TOO_DEEP)
    add_python_item(cpu, PYTHON_TOO_DEEP, 0);
  else if (outcome != PYTHON_DONE && outcome != NEEDS_THREAD_STATE)
    add_python_item(cpu, PYTHON_BROKEN, 0);
}
