// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds the thread states whose frames the current thread runs. It has one for each interpreter that it has entered.
// crates/runtimes/src/python/threads.rs does the same for a thread that is waiting.
#pragma once
#include "state.h"

enum {
  THREAD_BYTES = 192,
  THREADS_PER_ROUND = 64,
  // Up to 128 KiB of the C stack is searched for a pointer to a frame.
  MAX_PIECES = 128,
};

// If a walk has started, it has changed the register and kept its first value. Otherwise the register still has that.
INLINE u64 leaf_stack_pointer(struct cpu *cpu) {
  return cpu->keeps_pointers ? frame_stack_pointer(cpu, 0) : cpu->registers[SP];
}

// A thread's stack ends at its thread pointer. The main thread's lies above that, and above all other memory.
INLINE int is_on_own_stack(struct cpu *cpu, u64 address) {
  u64 sp = leaf_stack_pointer(cpu);
  return address - sp < python_state(cpu)->thread_pointer - sp && address >= sp;
}

// Whether the thread state in `scratch` has the id of the current thread.
INLINE int has_own_id(const struct python_config *python, struct python_state *state) {
  u64 id = word_in(state->scratch, python->thread_id);
  return state->thread_pointer - id <= THREAD_BELOW_POINTER;
}

// Makes the innermost frame of the thread state in `scratch` the next to be read. False if it has no frames.
INLINE int take_innermost_frame(const struct python_config *python, struct python_state *state) {
  u64 frame = word_in(state->scratch, python->thread_frame);
  state->c_frame = frame;
  state->frame = python->c_frame_frame == PYTHON_ABSENT ? frame : peek(frame + python->c_frame_frame);
  return state->frame != 0;
}

INLINE u64 *known_thread(struct cpu *cpu) {
  return &python_state(cpu)->threads[bounded(cpu->sample.tid, KNOWN_THREADS)];
}

// Takes the thread state that the thread had last time, if it is still the thread's. One that has been freed can look
// alive, so this also checks that its interpreter's list still leads to it.
INLINE int try_known_thread(struct cpu *cpu) {
  struct python_state *state = python_state(cpu);
  const struct python_config *python = python_config(cpu);
  u64 thread = *known_thread(cpu);
  if (!thread || probe_read_user(state->scratch, THREAD_BYTES, thread) || !has_own_id(python, state) ||
      !take_innermost_frame(python, state))
    return 0;
  u64 previous = word_in(state->scratch, python->thread_previous);
  u64 link = previous ? previous + python->thread_next
                      : word_in(state->scratch, python->thread_interpreter) + python->interpreter_threads;
  return peek(link) == thread;
}

// Where a piece of the stack, counted from the stack pointer, points to `state->frame`. 0 if it does not, and
// PYTHON_OUTERMOST if it lies beyond the stack.
GLOBAL u64 find_in_piece(u32 cpu_number, u64 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_OUTERMOST;
  u64 *piece = python_state(cpu)->piece;
  u64 sp = leaf_stack_pointer(cpu);
  u64 start = (sp & -PIECE_BYTES) + index * PIECE_BYTES;
  if (!is_on_own_stack(cpu, start + PIECE_BYTES - 1) && !is_on_own_stack(cpu, start))
    return PYTHON_OUTERMOST;
  if (probe_read_user(piece, PIECE_BYTES, start))
    return 0;
  // What lies below the stack pointer is stale, so the search goes downwards and ends there.
  for (s64 i = PIECE_BYTES / 8 - 1; i >= 0; i--)
    if (piece[i] == python_state(cpu)->frame)
      return start + 8 * i >= sp ? start + 8 * i : 0;
  return 0;
}

// In 3.9 and 3.10 nothing leads from a frame to the stack, but the loop's caller keeps a pointer to the frame.
GLOBAL u64 find_pointer_to_frame(u32 cpu_number) {
  u64 place = 0;
  for (u64 i = 0; i < MAX_PIECES && !place; i++)
    place = find_in_piece(cpu_number, i);
  return place == PYTHON_OUTERMOST ? 0 : place;
}

// Moves outwards from `frame`, by a few frames at most, up to that of an evaluation loop.
GLOBAL u64 towards_loop(u32 cpu_number, u64 frame) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  for (u64 i = 0; i < LINKS_PER_ROUND && frame && (u8)peek(frame + python->frame_mark) < PYTHON_OWNED_BY_LOOP; i++)
    frame = peek(frame + python->frame_previous);
  return frame;
}

// The nearest frame, from `frame` outwards, that an evaluation loop keeps on the C stack. This is for 3.13 and later.
GLOBAL u64 find_loop_frame(u32 cpu_number, u64 frame) {
  for (u64 i = 0; i < MAX_FRAMES / LINKS_PER_ROUND; i++) {
    u64 outer = towards_loop(cpu_number, frame);
    if (outer == frame)
      break;
    frame = outer;
  }
  return frame;
}

// An address on this thread's stack that belongs to the loop which runs `state->frame`; 0 if another thread runs it.
INLINE u64 place_on_own_stack(struct cpu *cpu, u32 cpu_number) {
  struct python_state *state = python_state(cpu);
  const struct python_config *python = python_config(cpu);
  u64 place;
  if (python->c_frame_frame != PYTHON_ABSENT)
    place = state->c_frame;
  else if (python->style == PYTHON_ENTRY_FRAMES)
    place = find_loop_frame(cpu_number, state->frame);
  else
    place = find_pointer_to_frame(cpu_number);
  return is_on_own_stack(cpu, place) ? place : 0;
}

// Looks at the next thread state of any interpreter. GO_ON if its frames are to be read.
GLOBAL int try_next_thread(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_DONE;
  struct python_state *state = python_state(cpu);
  const struct python_config *python = python_config(cpu);
  u64 thread = state->thread, interpreter = state->interpreter;
  if (!thread && !interpreter)
    return PYTHON_DONE;
  if (!thread) {
    state->thread = peek(interpreter + python->interpreter_threads);
    state->interpreter = peek(interpreter + python->interpreter_next);
    return NEEDS_THREAD_STATE;
  }
  if (probe_read_user(state->scratch, THREAD_BYTES, thread)) {
    state->thread = 0;
    return NEEDS_THREAD_STATE;
  }
  state->thread = word_in(state->scratch, python->thread_next);
  // Both lists have the newest first, so the main interpreter is last.
  int is_oldest = !state->thread, is_in_main = !interpreter;
  // arm64 saves the thread pointer only when it switches tasks, so that of a new program's main thread may be stale.
  // But the main thread has the oldest state of the main interpreter, whose id can serve instead.
  if (HAS_LINK_REGISTER && is_oldest && is_in_main && cpu->sample.pid == cpu->sample.tid)
    state->thread_pointer = word_in(state->scratch, python->thread_id);

  // The state that comes with a sub-interpreter has the id of the thread that made it, whichever thread runs it.
  u64 place = PYTHON_OUTERMOST;
  if (is_oldest && !is_in_main)
    place = take_innermost_frame(python, state) ? place_on_own_stack(cpu, cpu_number) : 0;
  else if (!has_own_id(python, state) || !take_innermost_frame(python, state))
    place = 0;
  if (!place)
    return NEEDS_THREAD_STATE;

  if (state->has_several_interpreters) {
    add_python_item(cpu, PYTHON_INTERPRETER, place);
  } else {
    *known_thread(cpu) = thread;
    state->thread = 0;
  }
  return GO_ON;
}

// Goes on with the search for a while. NEEDS_THREAD_STATE if it is to be called again.
GLOBAL int next_thread_state(u32 cpu_number) {
  int outcome = NEEDS_THREAD_STATE;
  for (u64 i = 0; i < THREADS_PER_ROUND && outcome == NEEDS_THREAD_STATE; i++)
    outcome = try_next_thread(cpu_number);
  return outcome;
}

// Starts the search. With one interpreter, the state that the thread had last time saves going through the list.
GLOBAL int first_thread_state(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_DONE;
  struct python_state *state = python_state(cpu);
  const struct python_config *python = python_config(cpu);
  u64 newest = peek(python->interpreters);
  state->thread_pointer = thread_pointer(current_task());
  state->has_several_interpreters = peek(newest + python->interpreter_next) != 0;
  state->thread = 0;
  state->interpreter = 0;
  if (!state->has_several_interpreters && try_known_thread(cpu))
    return GO_ON;
  state->interpreter = newest;
  return NEEDS_THREAD_STATE;
}
