// SPDX-License-Identifier: MIT OR GPL-2.0
// The fast path: cached rules, applied to a copy of the stack, with no call of any kind between frames.
//
// The cache is a log in the order in which frames were first seen, so a caller's entry usually follows its callee's:
// a familiar stack is read from a few adjacent cache lines, and an index is needed only where it branches off.
// Entries carry the process's generation, so a changed mapping or an evicted table leaves none that could answer.
#pragma once
#include "window.h"

enum { FRAMES_PER_RUN = 48, GRANULE_BITS = 4 };

INLINE u64 hash(u64 key, u32 generation) { return (key + ((u64)generation << 40)) * 0x9e3779b97f4a7c15 >> 48; }

// The first index. Nearby calls have nearby slots, so the hot code of a program needs few cache lines of it.
INLINE u16 *near_slot(struct cpu *cpu, u64 frame, u32 generation) {
  u64 granule = frame >> GRANULE_BITS;
  return &cpu->near[(granule + hash(granule / NEAR_SLOTS, generation)) % NEAR_SLOTS];
}

// The second index, which is for interrupted frames and for calls whose near slot is taken.
INLINE u32 *scattered_slot(struct cpu *cpu, u64 frame, u32 generation) {
  return &cpu->scattered[hash(frame, generation) / (0x10000 / SCATTERED_SLOTS)];
}

INLINE struct cached *entry_at(struct cpu *cpu, u64 at) { return &cpu->cache[bounded(at, CACHE_ENTRIES)]; }

INLINE int misses(struct cached *entry, u64 frame, u32 generation) {
  u64 difference = (entry->frame ^ frame) | (entry->generation ^ generation);
  OPAQUE(difference);
  return difference != 0;
}

// How many words below the CFA a register is saved, or 0 if it is not saved. For any other kind of rule the result is
// too large for pack_shape(), so that the rule is not cached.
INLINE u32 slot_of(s32 saved) {
  if (saved == SAVED_SAME)
    return 0;
  s32 offset = saved >> 8;
  return (saved & 0xff) == (BASE_CFA << 2 | SAVED_AT) && offset < 0 && !(offset & 7) ? (u32)-offset / 8 : 1 << 24;
}

// Caches `rule` for the last frame, if it is simple enough.
INLINE int remember(struct cpu *cpu, const struct rule *rule) {
  struct cached entry = {.frame = last_frame(cpu), .generation = cpu->sample.generation, .flags = CACHED_ROOT};
  if (rule->kind != RULE_ROOT) {
    int from_link = HAS_LINK_REGISTER && rule->pc == (EXTRA << 2 | SAVED_VALUE);
    u32 fp = slot_of(rule->fp), extra = rule->extra == SAVED_LOST ? 0 : slot_of(rule->extra);
    if (rule->kind != RULE_OFFSET || (rule->base != SP && rule->base != FP) || rule->flags & ~KEEPS_OTHERS ||
        rule->offset & 7 || rule->sp != (BASE_CFA << 2 | SAVED_VALUE) ||
        !pack_shape(&entry.shape, (u32)rule->offset / 8, from_link ? 0 : slot_of(rule->pc), fp, extra))
      return 0;
    entry.flags = (rule->base == FP ? CACHED_FROM_FP : 0) | (from_link ? CACHED_FROM_LINK : 0) |
                  (rule->flags ? KNOWS_OTHERS : 0) | KNOWS_FP | (rule->extra == SAVED_SAME ? KNOWS_EXTRA : 0) |
                  (fp ? KNOWS_FP << 4 : 0) | (extra ? KNOWS_EXTRA << 4 : 0);
  }
  u16 *near = near_slot(cpu, entry.frame, entry.generation);
  struct cached *rival = entry_at(cpu, *near);
  int is_taken = entry.frame & INTERRUPTED || near_slot(cpu, rival->frame, rival->generation) == near;
  cpu->guess = cpu->oldest;
  cpu->oldest++;
  *entry_at(cpu, cpu->guess) = entry;
  if (is_taken) {
    u32 *slot = scattered_slot(cpu, entry.frame, entry.generation);
    *slot = *slot << 16 | cpu->guess;
  } else {
    *near = cpu->guess;
  }
  return 1;
}

INLINE int try_entry(struct cpu *cpu, u16 at, u64 frame) {
  cpu->guess = at;
  return !misses(entry_at(cpu, at), frame, READ_ONCE(cpu->sample.generation));
}

// Points `cpu->guess` to the entry for `frame`, if there is one.
INLINE int find_cached(struct cpu *cpu, u64 frame) {
  u32 generation = READ_ONCE(cpu->sample.generation);
  u16 guess = READ_ONCE(cpu->guess);
  if (!READ_ONCE(cpu->is_unfamiliar) && !misses(entry_at(cpu, guess), frame, generation))
    return 1;
  if (!(frame & INTERRUPTED)) {
    u16 near = *near_slot(cpu, frame, generation);
    // This adds 1 if the two differ, without a branch.
    cpu->surprises += (u32) - (near ^ guess) >> 31;
    cpu->surprise = frame;
    if (try_entry(cpu, near, frame))
      return 1;
  }
  u32 ways = *scattered_slot(cpu, frame, generation);
  return try_entry(cpu, ways, frame) || try_entry(cpu, ways >> 16, frame);
}

// Adds the caller of `*frame` by its cached rule. The state stays in memory, where the verifier does not track it, so
// that the verifier's paths merge again after each step.
INLINE int step_cached(struct cpu *cpu, u64 *frame) {
  if (UNLIKELY(!find_cached(cpu, *frame)))
    return NOT_CACHED;
  struct cached *entry = entry_at(cpu, READ_ONCE(cpu->guess));
  u64 sp = READ_ONCE(cpu->registers[SP]), size = frame_words(&entry->shape) * 8;
  if (UNLIKELY(entry->flags & CACHED_ROOT)) {
    cpu->root = sp;
    return END_ROOT;
  }
  u64 base = sp;
  if (entry->flags & CACHED_FROM_FP) {
    if (UNLIKELY(!(READ_ONCE(cpu->knows) & KNOWS_FP) ||
                 READ_ONCE(cpu->fp.words[REGISTER_VALUE]) - sp > MAX_FRAME_BYTES))
      return NOT_SIMPLE;
    base = READ_ONCE(cpu->fp.words[REGISTER_VALUE]);
  }

  // The check below needs no more than an upper bound of the slots, and a bitwise or gives one without a branch.
  u64 fp_at = fp_slot(&entry->shape), extra_at = extra_slot(&entry->shape), saved_words = fp_at | extra_at | 1;
  u64 cfa = base + size, end = cfa - gap_words(&entry->shape) * 8, top = window_index(cpu, end);
  if (UNLIKELY(top > READ_ONCE(cpu->window_words) || top < saved_words)) {
    cpu->wanted_start = end - saved_words * 8;
    cpu->wanted_end = end;
    return NOT_IN_WINDOW;
  }
  u64 caller = window_word(cpu, top - 1), depth = READ_ONCE(cpu->sample.user_frames);
  if (HAS_LINK_REGISTER && READ_ONCE(entry->flags) & CACHED_FROM_LINK) {
    caller = READ_ONCE(cpu->extra.words[REGISTER_VALUE]);
    if (!(READ_ONCE(cpu->knows) & KNOWS_EXTRA) || (stripped(caller) | INTERRUPTED) == *frame)
      return NOT_SIMPLE;
  }
  caller = stripped(caller);
  if (UNLIKELY(!is_user_address(caller) || depth >= MAX_FRAMES))
    return NOT_SIMPLE;
  *frame = caller;
  cpu->frames[bounded(depth, MAX_FRAMES)] = caller;
  cpu->sample.user_frames = depth + 1;
  note_stack_pointer(cpu, depth, cfa);

  u64 flags = READ_ONCE(entry->flags);
  cpu->fp.words[flags >> 4 & 1] = window_word(cpu, top - fp_at);
  cpu->extra.words[flags >> 5 & 1] = window_word(cpu, top - extra_at);
  cpu->knows = (READ_ONCE(cpu->knows) & flags) | (flags >> 4 & (KNOWS_FP | KNOWS_EXTRA));
  cpu->registers[SP] = cfa;
  cpu->guess = READ_ONCE(cpu->guess) + 1;
  return GO_ON;
}

// Takes up to FRAMES_PER_RUN steps. Whatever is unusual, failures included, it leaves to step().
GLOBAL int run_cached(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  if (HAS_LINK_REGISTER && !(cpu->known & BIT(SP)))
    return NOT_SIMPLE;
  cpu->knows = (cpu->known >> FP & 1) * KNOWS_FP | (cpu->known >> EXTRA & 1) * KNOWS_EXTRA | KNOWS_OTHERS;
  cpu->fp.words[REGISTER_VALUE] = cpu->registers[FP];
  cpu->extra.words[REGISTER_VALUE] = cpu->registers[EXTRA];
  u64 frame = last_frame(cpu);
  int outcome = GO_ON;
  for (int i = 0; i < FRAMES_PER_RUN && outcome == GO_ON; i++)
    outcome = step_cached(cpu, &frame);

  u32 knows = READ_ONCE(cpu->knows);
  cpu->registers[FP] = READ_ONCE(cpu->fp.words[REGISTER_VALUE]);
  cpu->registers[EXTRA] = READ_ONCE(cpu->extra.words[REGISTER_VALUE]);
  cpu->known = (cpu->known & -(knows / KNOWS_OTHERS & 1) & ~(BIT(FP) | BIT(EXTRA))) | BIT(SP) |
               (knows / KNOWS_FP & 1) << FP | (knows / KNOWS_EXTRA & 1) << EXTRA;
  if (outcome != NOT_IN_WINDOW)
    return outcome;
  u64 start = READ_ONCE(cpu->wanted_start), end = READ_ONCE(cpu->wanted_end);
  if (end % 8 != 0 || !move_window(cpu, start, end, end - cpu->registers[SP]))
    return NOT_SIMPLE;
  return GO_ON;
}

enum { MANY_SURPRISES = 4, SCANNED_WORDS = 512, WORDS_PER_GROUP = 8, MAX_CANDIDATES = 64, NEARBY_BITS = 27 };

// On an unfamiliar stack each frame waits for two cache misses, one after the other. This touches the lines for every
// word of the window that could be a return address, so that the misses overlap.
GLOBAL int warm_cache(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  // The candidates borrow the array of frames, which so far holds only the leaf.
  u64 *candidates = &cpu->frames[1], near = cpu->surprise, words = cpu->window_words, count = 0;
  // Calls are made with the stack aligned to 16 bytes, so return addresses are in every other word.
  u64 *odd = &cpu->window[~cpu->window_start >> 3 & 1];
  for (u64 group = 0; group < SCANNED_WORDS && group < words; group += 2 * WORDS_PER_GROUP) {
#pragma unroll
    for (int i = 0; i < WORDS_PER_GROUP; i++) {
      u64 word = stripped(odd[group + 2 * i]);
      candidates[count] = word;
      // A word is kept, by counting it, if it lies near a known return address. The last line is `count += !distance`.
      u64 distance = (word ^ near) >> NEARBY_BITS;
      OPAQUE(distance);
      count += (distance - 1) >> 63;
    }
  }
  u32 generation = cpu->sample.generation;
  for (u64 i = 0; i < MAX_CANDIDATES && i < count; i++)
    candidates[i] = *near_slot(cpu, candidates[i], generation);
  for (u64 i = 0; i < MAX_CANDIDATES && i < count; i++)
    (void)READ_ONCE(entry_at(cpu, READ_ONCE(candidates[i]))->generation);
  return 0;
}
