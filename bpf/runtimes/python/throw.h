// SPDX-License-Identifier: MIT OR GPL-2.0
// An exception that is thrown into a generator goes down the chain of those that it awaits. Their frames are then in
// the thread's list though no loop runs them, which matters in 3.9 and 3.10, where frames are matched to loops by
// counting. 3.9 also loses their callers.
//
// There, `_gen_throw` in Objects/genobject.c makes each suspended frame the current one, and keeps the one before in a
// C variable instead of linking to it. So the list ends at the last suspended frame. The others, and the frame that
// threw, are known only to the C stack between two evaluation loops, which is searched here. That stack also has stale
// pointers, so user space believes the result only if it gives every loop a frame.
#pragma once
#include "state.h"

enum { WORDS_PER_ROUND = 64, MAX_WORD_ROUNDS = 64 };

// What a suspended frame of 3.9 awaits, which is on top of its saved stack of values. 0 while a loop runs it.
INLINE u64 awaited_by(const struct python_config *python, u64 frame) {
  return peek(peek(frame + python->frame_saved_stack) - 8);
}

// Whether a frame of 3.9 is suspended, although its generator counts as running.
GLOBAL int is_thrown_through(u32 cpu_number, u64 frame) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  u64 generator = peek(frame + python->frame_generator);
  return generator && awaited_by(python, frame) && (u8)peek(generator + python->generator_running);
}

// Looks at one of the suspended frames, counted from the innermost. False if that settles the choice.
GLOBAL int consider_caller(u32 cpu_number, u64 rank) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || rank > python_state(cpu)->search.suspended_count)
    return 0;
  struct throw_search *search = &python_state(cpu)->search;
  u64 index = bounded(search->suspended_count - rank, MAX_SUSPENDED), frame = search->suspended[index];
  if (!frame)
    return 1;
  int awaits = awaited_by(python_config(cpu), frame) == search->generator;
  if (awaits || search->chosen == MAX_SUSPENDED)
    search->chosen = index;
  return !awaits;
}

// The caller of the suspended frame that was read last. That is the one which awaits its generator; or, where an object
// of another type stands between the two, the next on the stack; or at last the frame that threw.
GLOBAL u64 take_caller(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct throw_search *search = &python_state(cpu)->search;
  search->chosen = MAX_SUSPENDED;
  for (u64 rank = 1; rank <= MAX_SUSPENDED; rank++)
    if (!consider_caller(cpu_number, rank))
      break;
  u64 index = READ_ONCE(search->chosen), caller = search->thrower;
  if (index < MAX_SUSPENDED) {
    caller = search->suspended[bounded(index, MAX_SUSPENDED)];
    search->suspended[bounded(index, MAX_SUSPENDED)] = 0;
  } else {
    search->thrower = 0;
  }
  return caller;
}

// Notes whether a generator's frame, whose start is in `frame_head`, is suspended. In 3.9 it then finds the caller.
GLOBAL int leave_generator_frame(u32 cpu_number, u64 frame) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_BROKEN;
  struct python_state *state = python_state(cpu);
  const struct python_config *python = python_config(cpu);
  if (python->generator_running == PYTHON_ABSENT) {
    // 3.10 marks such a frame as executing, but it still has the depth of its stack of values saved.
    if ((s32)word_in(state->frame_head, python->frame_saved_stack) > 0 &&
        (u8)peek(frame + python->frame_state) == PYTHON_FRAME_EXECUTING)
      add_python_item(cpu, PYTHON_SUSPENDED, 0);
    return GO_ON;
  }
  if (state->frame || !is_thrown_through(cpu_number, frame))
    return GO_ON;
  add_python_item(cpu, PYTHON_SUSPENDED, 0);
  state->suspended_frames++;
  state->search.generator = word_in(state->frame_head, python->frame_generator);
  state->search.frame_type = word_in(state->frame_head, python->object_type);
  if (!state->search.thrower)
    return NEEDS_THROWER;
  state->frame = take_caller(cpu_number);
  return GO_ON;
}

// Counts a native frame if it is a loop, and notes where those on either side of the search are. False past the last.
GLOBAL int count_loop(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  struct throw_search *search = &python_state(cpu)->search;
  if (index + 1 >= cpu->sample.user_frames)
    return 0;
  u64 address = frame_address(cpu, index);
  if (address - python->hot_loop_start >= python->hot_loop_bytes &&
      address - python->cold_loop_start >= python->cold_loop_bytes)
    return 1;
  // The inner loop's frame is searched too, since it has saved its callers' registers.
  u64 sp = frame_stack_pointer(cpu, index);
  if (search->loops + 1 == search->inner_loops)
    search->start = sp;
  else if (search->loops == search->inner_loops)
    search->end = sp;
  search->loops++;
  return 1;
}

DEFINE_LOOP_OVER_FRAMES(count_loops, count_loop)

// Follows a frame's links for a while. False at the outermost.
GLOBAL int follow_links(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct throw_search *search = &python_state(cpu)->search;
  for (u64 i = 0; i < LINKS_PER_ROUND; i++) {
    u64 previous = peek(search->followed + python_config(cpu)->frame_previous);
    if (!previous)
      return 0;
    search->followed = previous;
    search->followed_depth++;
  }
  return 1;
}

// The stack can also point to the thrower's callers, so the deepest frame that fits the loops beyond is taken.
INLINE void consider_thrower(struct cpu *cpu, u32 cpu_number, u64 frame) {
  struct throw_search *search = &python_state(cpu)->search;
  search->followed = frame;
  search->followed_depth = 1;
  for (u64 i = 0; i < MAX_FRAMES / LINKS_PER_ROUND; i++)
    if (!follow_links(cpu_number))
      break;
  // A list that ends at the suspended frame is the one that has been read already.
  if (peek(search->followed + python_config(cpu)->frame_generator) == search->generator)
    return;
  u64 depth = search->followed_depth, loops = depth - is_thrown_through(cpu_number, search->followed);
  if (depth > search->thrower_depth && loops <= search->loops - search->inner_loops) {
    search->thrower = frame;
    search->thrower_depth = depth;
  }
}

INLINE void note_suspended(struct throw_search *search, u64 frame) {
  for (u64 i = 0; i < MAX_SUSPENDED && i < READ_ONCE(search->suspended_count); i++)
    if (search->suspended[i] == frame)
      return;
  u64 count = search->suspended_count;
  search->suspended[bounded(count, MAX_SUSPENDED)] = frame;
  search->suspended_count = count + 1;
}

// If a word of the C stack points to a frame, notes that as suspended or as a possible thrower.
GLOBAL int examine_word(u32 cpu_number, u64 word) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  struct throw_search *search = &python_state(cpu)->search;
  if (word == search->generator)
    search->has_seen_generator = 1;
  if (word % 8 || word == search->thrower || peek(word + python->object_type) != search->frame_type)
    return 0;
  // In 3.9, a frame's state is whether it is executing.
  if (is_thrown_through(cpu_number, word)) {
    if (peek(word + python->frame_generator) != search->generator)
      note_suspended(search, word);
  } else if ((u8)peek(word + python->frame_state)) {
    consider_thrower(cpu, cpu_number, word);
  }
  return 0;
}

// Examines some words from the top of what is left to search. False when that was all.
GLOBAL int examine_words(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct throw_search *search = &python_state(cpu)->search;
  for (u64 i = 0; i < WORDS_PER_ROUND; i++) {
    if (search->end <= search->start)
      return 0;
    search->end -= 8;
    u64 word = 0;
    probe_read_user(&word, sizeof word, search->end);
    examine_word(cpu_number, word);
  }
  return 1;
}

// Searches the stack just beyond the given number of loops. True if that is where `_gen_throw` is.
INLINE int search_beyond(struct cpu *cpu, u32 cpu_number, u64 inner_loops) {
  struct throw_search *search = &python_state(cpu)->search;
  search->start = frame_stack_pointer(cpu, 0);
  search->inner_loops = inner_loops;
  search->end = 0;
  search->loops = 0;
  search->has_seen_generator = 0;
  search->thrower = 0;
  search->thrower_depth = 0;
  search->suspended_count = 0;
  count_loops(cpu_number);
  for (u64 i = 0; i < MAX_WORD_ROUNDS; i++)
    if (!examine_words(cpu_number))
      return search->has_seen_generator && search->suspended_count <= MAX_SUSPENDED;
  return 0;
}

// Searches the C stack for the callers of the suspended frame that was read last. GO_ON if it has found the next of
// them.
GLOBAL int find_thrower(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return PYTHON_BROKEN;
  struct python_state *state = python_state(cpu);
  u64 running = state->frames - state->suspended_frames;
  // The innermost loop has no frame while it starts and ends, so there may be one more loop than running frames.
  for (u64 spare = 0; spare <= 1 && cpu->keeps_pointers; spare++) {
    if (search_beyond(cpu, cpu_number, running + spare) && state->search.thrower) {
      state->frame = take_caller(cpu_number);
      return GO_ON;
    }
  }
  state->search.thrower = 0;
  return NEEDS_THREAD_STATE;
}
