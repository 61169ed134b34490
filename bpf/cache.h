// SPDX-License-Identifier: MIT OR GPL-2.0
// Each CPU's cache of simple rules.
//
// An entry is for a range of code, so the rule of a function's body serves its calls and its interrupted instructions
// alike. Code is known by the keys that user space gives to mappings. A table has the same keys in every process, so a
// new run of a program finds its rules here; and no key is given out twice, so no entry can outlive its truth.
#pragma once
#include "process.h"

// This many bytes of code share a set. The newer half of a set is one line of the processor's cache.
enum { CODE_BYTES_PER_SET = 512 };

// The key of an address in the current mapping.
INLINE u64 key_of(struct cpu *cpu, u64 address) {
  return READ_ONCE(cpu->mapping.key) + ((address - READ_ONCE(cpu->mapping.start)) & READ_ONCE(cpu->key_mask));
}

INLINE struct cached *set_of(struct cpu *cpu, u64 key) {
  return cpu->cache[bounded(key / CODE_BYTES_PER_SET, CACHE_SETS)];
}

// Puts the rule for an address of the current mapping in `cpu->found`, if the cache has it.
INLINE int find_cached(struct cpu *cpu, u64 address) {
  u64 key = key_of(cpu, address);
  struct cached *set = set_of(cpu, key);
#pragma unroll
  for (u64 way = 0; way < CACHE_WAYS; way++) {
    if (key - set[way].key < set[way].rule.code_bytes) {
      cpu->found = set[way].rule;
      // Passing the rule through memory lets the verifier's paths for the ways merge.
      asm volatile("" ::: "memory");
      return 1;
    }
  }
  return 0;
}

// How many words below the CFA a register is saved, or 0 if it is not saved. For any other kind of rule the result is
// too large for pack_shape(), so that the rule is not cached.
INLINE u32 slot_of(s32 saved) {
  if (saved == SAVED_SAME)
    return 0;
  s32 offset = saved >> 8;
  return (saved & 0xff) == (BASE_CFA << 2 | SAVED_AT) && offset < 0 && !(offset & 7) ? (u32)-offset / 8 : 1 << 24;
}

// Fills in the shape and the flags of `simple`. False if the rule is not simple.
INLINE int simplify(const struct rule *rule, struct simple_rule *simple) {
  simple->flags = CACHED_ROOT;
  if (rule->kind == RULE_ROOT)
    return 1;
  int from_link = HAS_LINK_REGISTER && rule->pc == (EXTRA << 2 | SAVED_VALUE);
  u32 fp = slot_of(rule->fp), extra = rule->extra == SAVED_LOST ? 0 : slot_of(rule->extra);
  if (rule->kind != RULE_OFFSET || (rule->base != SP && rule->base != FP) || rule->flags & ~KEEPS_OTHERS ||
      rule->offset & 7 || rule->sp != (BASE_CFA << 2 | SAVED_VALUE) ||
      !pack_shape(&simple->shape, (u32)rule->offset / 8, from_link ? 0 : slot_of(rule->pc), fp, extra))
    return 0;
  simple->flags = (rule->base == FP ? CACHED_FROM_FP : 0) | (from_link ? CACHED_FROM_LINK : 0) |
                  (rule->flags ? KNOWS_OTHERS : 0) | KNOWS_FP | (rule->extra == SAVED_SAME ? KNOWS_EXTRA : 0) |
                  (fp ? SETS_FP : 0) | (extra ? SETS_EXTRA : 0);
  return 1;
}

// Caches `cpu->rule`, which is that of the last frame, if it is simple enough.
GLOBAL int cache_rule(u32 cpu_number, int is_assumed) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !simplify(&cpu->rule, &cpu->found))
    return 0;
  asm volatile("" ::: "memory");
  cpu->found.is_assumed = is_assumed;
  cpu->found.code_bytes = cpu->rule_end - cpu->rule_start;
  struct cached entry = {.key = key_of(cpu, cpu->rule_start), .rule = cpu->found};

  // Other processes will use the entry, so it must not come from a mapping that was being freed.
  struct process *process = in_arena(cpu->mappings - sizeof *process);
  if (!process || !is_still_published(cpu, process, entry.key + entry.rule.shape.size + entry.rule.flags))
    return 0;
  struct cached *set = set_of(cpu, key_of(cpu, lookup_address(last_frame(cpu))));
#pragma unroll
  for (u64 way = CACHE_WAYS - 1; way > 0; way--)
    set[way] = set[way - 1];
  set[0] = entry;
  return 1;
}
