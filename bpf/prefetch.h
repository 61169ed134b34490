// SPDX-License-Identifier: MIT OR GPL-2.0
// Between two samples, the profiled program pushes most of the walker's memory out of the processor's caches. A walk
// would wait for each line in turn, so the lines that it is likely to need are touched together beforehand.
#pragma once
#include "cache.h"
#include "window.h"

enum { SCANNED_WORDS = 512, WORDS_PER_GROUP = 8, MAX_CANDIDATES = 64 };

// Touches the cached rules of the frames that the walk is about to step. Any word that points into the current mapping
// may be the return address of one.
GLOBAL int prefetch_rules(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 start = cpu->mapping.start, bytes = cpu->mapping_bytes;
  // C makes calls with the stack aligned to 16 bytes, so its return addresses are in every other word.
  u64 first = window_index(cpu, (cpu->registers[SP] & -8) | 8), end = window_index(cpu, cpu->join_sp);
  if (end > cpu->window_words)
    end = cpu->window_words;
  if (first >= end || first > WINDOW_WORDS - SCANNED_WORDS)
    return 0;
  touch(set_of(cpu, key_of(cpu, lookup_address(cpu->frames[0]))));

  // The candidates borrow the array of frames, which so far holds only the leaf.
  u64 *candidates = &cpu->frames[1], *words = &cpu->window[bounded(first, WINDOW_WORDS)], count = 0;
  for (u64 group = 0; group < SCANNED_WORDS && group < end - first; group += 2 * WORDS_PER_GROUP) {
#pragma unroll
    for (u64 i = 0; i < WORDS_PER_GROUP; i++) {
      u64 offset = stripped(words[group + 2 * i]) - start;
      candidates[count] = offset;
      // A word is kept by counting it. This is `count += offset < bytes`, without a branch.
      u64 sign = (offset - bytes) & ~offset;
      OPAQUE(sign);
      count += sign >> 63;
    }
  }
  // The loads are in a loop of their own, since the processor overlaps only those that are few instructions apart.
  u64 key = cpu->mapping.key - 1;
  for (u64 i = 0; i < MAX_CANDIDATES && i < count; i++)
    touch(set_of(cpu, key + candidates[i]));
  return 0;
}
