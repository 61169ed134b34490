// SPDX-License-Identifier: MIT OR GPL-2.0
// Bounds the walks under a storm of context switches. User space knows the length of every wait, and gives those that
// were not walked to like ones that were. That is fair because the choice is random, and blind to the stack.
#pragma once
#include "state.h"

// In a window of 17 ms, about this many switches are walked.
enum { WINDOW_BITS = 24, WALKS_PER_THREAD = 32, WALKS_PER_CPU = 192 };

// A wait that has lasted this long is worth its waker's stack, even if its own was not walked.
enum { LONG_WAIT_NANOSECONDS = 10000000 };

// For each thread, when its last wait began, or 0 if that wait's stack was walked.
SHARED_ARRAY(sizeof(u64), 1) unwalked_since SECTION(".maps");

// Counts a switch, and gives the higher of this window's count and the last one's.
INLINE u32 count_switch(struct pace *pace, u32 window) {
  if (pace->window != window) {
    pace->before = pace->window + 1 == window ? pace->count : 0;
    pace->window = window;
    pace->count = 0;
  }
  pace->count++;
  return pace->count > pace->before ? pace->count : pace->before;
}

// A context switch must pass two draws: one for its thread, and one for its CPU.
INLINE int loses_draw(struct cpu *cpu) {
  u32 window = cpu->sample.time >> WINDOW_BITS;
  u32 odds = count_switch(&cpu->thread_paces[bounded(cpu->sample.tid, PACED_THREADS)], window) / WALKS_PER_THREAD + 1;
  if (get_prandom_u32() % odds != 0)
    return 1;
  odds = count_switch(&cpu->pace, window) / WALKS_PER_CPU + 1;
  return get_prandom_u32() % odds != 0;
}

// Whether to skip the walk of this context switch.
GLOBAL int is_thinned_out(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 1;
  int is_skipped = loses_draw(cpu);
  u64 *since = element(&unwalked_since, cpu->sample.tid % TIMED_THREADS);
  if (since)
    *since = is_skipped ? cpu->sample.time : 0;
  return is_skipped;
}

// Whether to walk the stack of whoever ends the wait of thread `tid` at `time`.
INLINE int is_waker_worth_walking(u32 tid, u64 time) {
  u64 *since = element(&unwalked_since, tid % TIMED_THREADS);
  return since && time - *since >= LONG_WAIT_NANOSECONDS;
}
