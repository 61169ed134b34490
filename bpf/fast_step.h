// SPDX-License-Identifier: MIT OR GPL-2.0
// The fast path: cached rules, applied to a copy of the stack. Most frames take no call of any kind.
#pragma once
#include "cache.h"
#include "table.h"
#include "window.h"

enum { FRAMES_PER_RUN = 16 };

// Adds the caller of the last frame, whose lookup address is `*address`, by its cached rule. The state stays in memory,
// where the verifier does not track it, so that the verifier's paths merge again after each step.
INLINE int step_cached(struct cpu *cpu, u32 cpu_number, u64 *address) {
  if (!find_mapping(cpu, cpu_number, *address))
    return NOT_SIMPLE;
  if (UNLIKELY(!find_cached(cpu, *address)))
    return NOT_CACHED;
  const struct simple_rule *rule = &cpu->found;
  u64 base = READ_ONCE(cpu->registers[SP]);
  if (UNLIKELY(rule->flags & (CACHED_ROOT | CACHED_FROM_FP))) {
    u64 sp = base;
    if (rule->flags & CACHED_ROOT) {
      cpu->root = sp;
      return END_ROOT;
    }
    base = READ_ONCE(cpu->fp.words[REGISTER_VALUE]);
    // An interrupted function may not have set its frame pointer yet.
    u64 is_in_doubt = rule->is_assumed & (last_frame(cpu) / INTERRUPTED);
    if (UNLIKELY(is_in_doubt || !(READ_ONCE(cpu->knows) & KNOWS_FP) || base - sp > MAX_FRAME_BYTES))
      return NOT_SIMPLE;
  }

  // The window needs no more than an upper bound of the slots, and a bitwise or gives one without a branch.
  u64 cfa = base + rule->shape.size * 8, end = cfa - gap_words(&rule->shape) * 8;
  u64 saved_words = fp_slot(&rule->shape) | extra_slot(&rule->shape) | 1, top = window_index(cpu, end);
  if (UNLIKELY(top > READ_ONCE(cpu->window_words) || top < saved_words)) {
    // The step is then taken again.
    return move_window_up(cpu_number, end - saved_words * 8, end) ? GO_ON : NOT_SIMPLE;
  }
  u64 caller = window_word(cpu, top - 1), depth = READ_ONCE(cpu->sample.user_frames);
  if (HAS_LINK_REGISTER && READ_ONCE(rule->flags) & CACHED_FROM_LINK) {
    caller = READ_ONCE(cpu->extra.words[REGISTER_VALUE]);
    if (!(READ_ONCE(cpu->knows) & KNOWS_EXTRA) || (stripped(caller) | INTERRUPTED) == last_frame(cpu))
      return NOT_SIMPLE;
    cpu->first_checkable = depth + 1;
  }
  caller = stripped(caller);
  if (UNLIKELY(!is_user_address(caller) || depth >= MAX_FRAMES))
    return NOT_SIMPLE;
  *address = caller - 1;
  cpu->frames[bounded(depth, MAX_FRAMES)] = caller;
  cpu->sample.user_frames = depth + 1;
  note_stack_pointer(cpu, depth, cfa);

  u64 flags = READ_ONCE(rule->flags);
  cpu->fp.words[flags / SETS_FP & 1] = window_word(cpu, top - fp_slot(&rule->shape));
  cpu->extra.words[flags / SETS_EXTRA & 1] = window_word(cpu, top - extra_slot(&rule->shape));
  cpu->knows = (READ_ONCE(cpu->knows) & flags) | (flags >> 4 & (KNOWS_FP | KNOWS_EXTRA));
  cpu->registers[SP] = cfa;
  cpu->steps[bounded(depth, LOGGED_STEPS)] =
      (struct logged_step){.rule = *rule, .sp = cfa, .fp = READ_ONCE(cpu->fp.words[REGISTER_VALUE])};
  return UNLIKELY(cfa >= READ_ONCE(cpu->join_sp)) ? AT_JOIN : GO_ON;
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
  u64 address = lookup_address(last_frame(cpu));
  int outcome = GO_ON;
  for (u64 i = 0; i < FRAMES_PER_RUN && outcome == GO_ON; i++)
    outcome = step_cached(cpu, cpu_number, &address);

  u32 knows = READ_ONCE(cpu->knows);
  cpu->registers[FP] = READ_ONCE(cpu->fp.words[REGISTER_VALUE]);
  cpu->registers[EXTRA] = READ_ONCE(cpu->extra.words[REGISTER_VALUE]);
  cpu->known = (cpu->known & -(knows / KNOWS_OTHERS & 1) & ~(BIT(FP) | BIT(EXTRA))) | BIT(SP) |
               (knows / KNOWS_FP & 1) << FP | (knows / KNOWS_EXTRA & 1) << EXTRA;
  return outcome;
}
