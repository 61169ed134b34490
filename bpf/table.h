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

// The position of the last mapping that starts at or before `address`, or else of the first.
GLOBAL u32 search_mappings(u32 first, u32 count, u64 address) {
  u8 *slab = slab_of(first);
  u64 low = first, left = count;
  for (int i = 0; slab && i < MAPPING_BITS && left > 1; i++) {
    u64 half = left / 2, distance = half * sizeof(struct mapping);
    struct mapping *middle = in_slab(slab, low + distance);
    low += distance & mask_if_at_most(middle->start, address);
    left -= half;
  }
  return low;
}

// The last row that starts at or before `offset` within a page.
GLOBAL u32 search_rows(u32 first, u32 count, u64 offset) {
  u8 *slab = slab_of(first);
  if (!slab)
    return 0;
  u64 low = first, left = count, last_possible = ((offset + 1) << INDEX_BITS) - 1;
  for (int i = 0; i < PAGE_BITS && left > 1; i++) {
    u64 half = left / 2, distance = half * sizeof(u32);
    low += distance & mask_if_at_most(*(u32 *)in_slab(slab, low + distance), last_possible);
    left -= half;
  }
  return *(u32 *)in_slab(slab, low);
}

// The rule of the step that holds `distance` bytes into the run at `first`.
GLOBAL u32 search_run(u32 first, u64 distance) {
  u8 *slab = slab_of(first);
  u32 step = 0;
  for (int i = 0; slab && i < MAX_STEPS; i++) {
    step = *(u32 *)in_slab(slab, first + i * sizeof step);
    // The last step has the length 0. Less one, that wraps around to the largest number, so the search ends there.
    if (distance <= (u64)(step >> 16) - 1)
      break;
    distance -= step >> 16;
  }
  return (u16)step;
}

// Fills `rule`, or says how the walk ends. Outside any table the rule is RULE_MISSING, and its addend passes on the
// mapping's `pages`, which says what kind of generated code that is.
INLINE int find_rule(struct cpu *cpu, u64 address, struct rule *rule) {
  struct mapping *mapping = in_arena(search_mappings(cpu->mappings, cpu->mapping_count, address));
  if (!mapping || (address - mapping->start) / CHUNK >= mapping->chunks || mapping->pages == TABLE_NOT_LOADED)
    return END_HANDED_OFF;
  if (mapping->pages == TABLE_UNREADABLE)
    return CUT_UNREADABLE_FILE;

  u64 offset = address - mapping->origin;
  if (offset >> PAGE_BITS >= mapping->page_count) {
    *rule = (struct rule){.kind = RULE_MISSING, .addend = mapping->pages};
    return GO_ON;
  }
  struct page *page = in_arena(mapping->pages + (offset >> PAGE_BITS) * sizeof *page);
  if (!page)
    return END_HANDED_OFF;
  offset %= 1 << PAGE_BITS;
  u32 row = search_rows(page->rows, page->count, offset), index = row % (1 << INDEX_BITS);
  if (index >= mapping->rule_count)
    index = search_run(mapping->steps + (index - mapping->rule_count) * sizeof(u32), offset - (row >> INDEX_BITS));
  struct rule *stored = in_arena(mapping->rules + index * sizeof *stored);
  if (!stored)
    return END_HANDED_OFF;
  *rule = *stored;
  return GO_ON;
}
