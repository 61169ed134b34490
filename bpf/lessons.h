// SPDX-License-Identifier: MIT OR GPL-2.0
// Rules that user space has taught us. Some of a runtime's frames can be stepped only by reading their instructions,
// which is too much for the kernel. The first sample at such an address is handed off, and the rule is here for the
// next. crates/linux/src/bpf/lessons.rs writes them.
#pragma once
#include "seen.h"

_Static_assert(LESSON_WAYS * sizeof(struct lesson) <= SLAB_SLACK, "the verifier would refuse to read a set");

// Fills `cpu->rule` for the instruction at `address`, in the code that the runtime knows by `identity`. False if that
// has not been taught, and the rule is then undefined.
GLOBAL int find_lesson(u32 cpu_number, u64 address, u64 identity) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !cpu->runtimes.lessons)
    return 0;
  u64 key = mix(mix(0, address), identity);
  struct lesson *lesson = in_arena(cpu->runtimes.lessons + key % LESSON_SETS * LESSON_WAYS * sizeof *lesson);
  if (!lesson)
    return 0;
  for (u64 way = 0; way < LESSON_WAYS - 1 && lesson->key != key; way++)
    lesson++;
  u64 *from = (u64 *)&lesson->rule, *to = (u64 *)&cpu->rule, check = key;
#pragma unroll
  for (u64 i = 0; i < sizeof cpu->rule / 8; i++) {
    u64 word = READ_ONCE(from[i]);
    to[i] = word;
    check = mix(check, word);
  }
  return check == READ_ONCE(lesson->check);
}
