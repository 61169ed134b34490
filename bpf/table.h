// SPDX-License-Identifier: MIT OR GPL-2.0
// From an address to its rule: a search of the process's mappings, then of one page of a table.
#pragma once
#include "state.h"

// The binary searches take no branch on what they compare, which spares the processor its mispredictions and the
// verifier its paths. A slab holds fewer than 2^16 mappings.
enum { MAPPING_BITS = 16 };

// All ones if `a <= b`, else 0, for numbers below 2^63.
INLINE u64 mask_if_at_most(u64 a, u64 b) {
  s64 mask = (s64)(a - b - 1) >> 63;
  OPAQUE(mask);
  return mask;
}

// Makes the mapping that has `address` the current one. False if there is none.
GLOBAL int enter_mapping(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u8 *slab = cpu ? slab_of(cpu->mappings) : 0;
  if (!slab || !cpu->mapping_count)
    return 0;
  u64 low = cpu->mappings, left = cpu->mapping_count;
  for (u64 i = 0; i < MAPPING_BITS && left > 1; i++) {
    u64 half = left / 2, distance = half * sizeof(struct mapping);
    struct mapping *middle = in_slab(slab, low + distance);
    low += distance & mask_if_at_most(middle->start, address);
    left -= half;
  }
  cpu->mapping = *(struct mapping *)in_slab(slab, low);
  cpu->mapping_bytes = (u64)cpu->mapping.chunks * CHUNK;
  cpu->key_mask = cpu->mapping.key == FRAME_POINTER_KEY ? 0 : ~0ull;
  return address - cpu->mapping.start < cpu->mapping_bytes;
}

// The same, for an address that is likely to be in the current mapping already.
INLINE int find_mapping(struct cpu *cpu, u32 cpu_number, u64 address) {
  if (UNLIKELY(address - READ_ONCE(cpu->mapping.start) >= READ_ONCE(cpu->mapping_bytes)))
    return enter_mapping(cpu_number, address);
  return 1;
}

enum { PAGE_BYTES = 1 << PAGE_BITS, ROWS_TOUCHED = 16 };

// The last row that starts at or before `offset` within a page. `cpu->rule_start` is where the page starts, and this
// narrows the two ends of the rule to those of the row.
GLOBAL u32 search_rows(u32 cpu_number, u32 first, u32 count, u64 offset) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u8 *slab = slab_of(first);
  if (!cpu || !slab)
    return 0;
  // Each round of the search would wait for its own cache miss. These loads have the misses overlap.
#pragma unroll
  for (u64 i = 0; i < ROWS_TOUCHED; i++)
    touch(in_slab(slab, first + (u64)count * sizeof(u32) * i / ROWS_TOUCHED));

  u64 low = first, left = count, last_possible = ((offset + 1) << INDEX_BITS) - 1;
  for (u64 i = 0; i < PAGE_BITS && left > 1; i++) {
    u64 half = left / 2, distance = half * sizeof(u32);
    low += distance & mask_if_at_most(*(u32 *)in_slab(slab, low + distance), last_possible);
    left -= half;
  }
  u32 *row = in_slab(slab, low);
  int is_last = low + sizeof(u32) == first + (u64)count * sizeof(u32);
  cpu->rule_end = cpu->rule_start + (is_last ? PAGE_BYTES : row[1] >> INDEX_BITS);
  cpu->rule_start += row[0] >> INDEX_BITS;
  return row[0];
}

// The rule of the step that holds `address`, in the run at `first`. This narrows the two ends of the rule from those of
// the run's row to those of the step.
GLOBAL u32 search_run(u32 cpu_number, u32 first, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u8 *slab = slab_of(first);
  if (!cpu || !slab)
    return 0;
  u32 step = 0;
  for (u64 i = 0; i < MAX_STEPS; i++) {
    step = *(u32 *)in_slab(slab, first + i * sizeof step);
    // The last step has the length 0. Less one, that wraps around to the largest number, so the search ends there.
    if (address - cpu->rule_start <= (u64)(step >> 16) - 1)
      break;
    cpu->rule_start += step >> 16;
  }
  u64 end = cpu->rule_start + (step >> 16);
  if (step >> 16 && end < cpu->rule_end)
    cpu->rule_end = end;
  return (u16)step;
}

// Says that `cpu->rule` holds for this one address, and not for a whole row.
INLINE void narrow_rule_to(struct cpu *cpu, u64 address) {
  cpu->rule_start = address;
  cpu->rule_end = address + 1;
}

// Fills `cpu->rule` and its two ends, or says how the walk ends. Outside any table the rule is RULE_MISSING, and its
// addend passes on the mapping's `pages`, which says what kind of generated code that is.
INLINE int find_rule(struct cpu *cpu, u32 cpu_number, u64 address) {
  struct mapping *mapping = &cpu->mapping;
  if (!find_mapping(cpu, cpu_number, address) || mapping->pages == TABLE_NOT_LOADED)
    return END_HANDED_OFF;
  if (mapping->pages == TABLE_UNREADABLE)
    return CUT_UNREADABLE_FILE;

  u64 offset = address - mapping->origin;
  if (offset >> PAGE_BITS >= mapping->page_count) {
    cpu->rule = (struct rule){.kind = RULE_MISSING, .addend = mapping->pages};
    narrow_rule_to(cpu, address);
    return GO_ON;
  }
  struct page *page = in_arena(mapping->pages + (offset >> PAGE_BITS) * sizeof *page);
  if (!page)
    return END_HANDED_OFF;
  offset %= PAGE_BYTES;
  cpu->rule_start = address - offset;
  u32 index = search_rows(cpu_number, page->rows, page->count, offset) % (1 << INDEX_BITS);
  if (index >= mapping->rule_count)
    index = search_run(cpu_number, mapping->steps + (index - mapping->rule_count) * sizeof(u32), address);
  struct rule *stored = in_arena(mapping->rules + index * sizeof *stored);
  if (!stored)
    return END_HANDED_OFF;
  cpu->rule = *stored;
  return GO_ON;
}
