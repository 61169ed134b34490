// SPDX-License-Identifier: MIT OR GPL-2.0
// A set of the things that this CPU has lately told user space about, so that it need not tell them with every sample.
// A thing is known by a hash, its key. Old keys are forgotten as new ones come.
#pragma once
#include "state.h"

// Adds `word` to a hash.
INLINE u64 mix(u64 sum, u64 word) {
  sum = (sum ^ word) * 0x9e3779b97f4a7c15;
  return sum ^ sum >> 32;
}

INLINE u64 *seen_pair(struct cpu *cpu, u64 key) { return cpu->seen[bounded(key >> 20, SEEN_PAIRS)]; }

INLINE int is_seen(struct cpu *cpu, u64 key) {
  u64 *pair = seen_pair(cpu, key);
  return pair[0] == key || pair[1] == key;
}

INLINE void mark_seen(struct cpu *cpu, u64 key) {
  u64 *pair = seen_pair(cpu, key);
  pair[1] = pair[0];
  pair[0] = key;
}

// If `key` is new, the current sample wakes user space and does not wait for a batch. This is for things that user
// space must read from the process itself, which it can do only until the process exits.
INLINE void wake_if_new(struct cpu *cpu, u64 key) {
  if (!is_seen(cpu, key)) {
    mark_seen(cpu, key);
    cpu->is_urgent = 1;
  }
}

enum { NEWS_NONE, NEWS_OF_THIS_SAMPLE, NEWS_OF_EARLIER_SAMPLES };

// The same for things that a large program has in nearly every sample. While that lasts, several samples share one
// waking: see wakeup.h. True if `key` is new.
INLINE int tell_if_new(struct cpu *cpu, u64 key) {
  if (is_seen(cpu, key))
    return 0;
  mark_seen(cpu, key);
  cpu->news = NEWS_OF_THIS_SAMPLE;
  return 1;
}

// An interrupted frame can be at any instruction. So that not every sample is new, the addresses that differ only in
// this many low bits count as one place.
enum { LEAF_PLACE_BITS = 6 };
