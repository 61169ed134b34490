// SPDX-License-Identifier: MIT OR GPL-2.0
// Carries out any rule. crates/unwind/src/step.rs does the same in user space, and is the reference.
#pragma once
#include "cache.h"
#include "generated.h"
#include "request.h"
#include "table.h"
#include "window.h"

// Notes the first failure of a step in `cpu->failure`. The step goes on and checks that once, at its end, which leaves
// the verifier few paths to follow.
INLINE void fail(struct cpu *cpu, u32 cut) {
  if (!READ_ONCE(cpu->failure))
    cpu->failure = cut;
}

GLOBAL u64 read_word(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 word = 0;
  if (!cpu)
    return 0;
  u64 index = window_index(cpu, address);
  if (index < cpu->window_words)
    return window_word(cpu, index);
  if (probe_read_user(&word, sizeof word, address))
    fail(cpu, CUT_UNREADABLE_STACK);
  return word;
}

GLOBAL u64 read_register(u32 cpu_number, u32 number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  if (number >= REGISTER_COUNT || !(cpu->known >> number & 1))
    fail(cpu, CUT_LOST_REGISTER);
  return cpu->registers[bounded(number, REGISTER_COUNT)];
}

// The caller's value of register `own`.
GLOBAL u64 recover(u32 cpu_number, s32 saved, u32 own, u64 cfa) {
  u32 how = saved & 3, base = saved >> 2 & 63;
  if (how == SAVED_SAME || how == SAVED_LOST)
    return read_register(cpu_number, how == SAVED_SAME ? own : REGISTER_COUNT);
  u64 address = (base == BASE_CFA ? cfa : read_register(cpu_number, base)) + (saved >> 8);
  return how == SAVED_AT ? read_word(cpu_number, address) : address;
}

// Like recover(), for a register whose loss does not end the walk. Sets its bit in `known` on success.
INLINE u64 recover_optional(struct cpu *cpu, u32 cpu_number, s32 saved, u32 own, u64 cfa, u32 *known) {
  u64 value = recover(cpu_number, saved, own, cfa);
  u32 failure = READ_ONCE(cpu->failure);
  // A slot just below the stack pointer has been popped, so the register holds the value again.
  if (RED_ZONE > 0 && failure == CUT_UNREADABLE_STACK &&
      cpu->registers[SP] - recover(cpu_number, (saved & ~3) | SAVED_VALUE, own, cfa) - 1 < RED_ZONE) {
    value = cpu->registers[own];
    failure = !(cpu->known >> own & 1);
  }
  *known |= mask_if_at_most(failure, 0) & BIT(own);
  cpu->failure = 0;
  return value;
}

INLINE int push_caller(struct cpu *cpu, u64 pc, u64 interrupted) {
  if (READ_ONCE(cpu->failure))
    return cpu->failure;
  pc = stripped(pc);
  if (!is_user_address(pc))
    return CUT_BAD_RETURN_ADDRESS;
  note_stack_pointer(cpu, cpu->sample.user_frames, cpu->registers[SP]);
  u16 index = cpu->sample.user_frames;
  cpu->frames[bounded(index, MAX_FRAMES)] = pc | interrupted;
  cpu->sample.user_frames = index + 1;
  return GO_ON;
}

GLOBAL int step_by_rule(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  const struct rule *rule = &cpu->rule;
  // On arm64 a frame record can be anywhere in its frame, so a step by frame pointer loses sp. A caller that has a
  // record of its own is found by that.
  int by_record = HAS_LINK_REGISTER && !(cpu->known & BIT(SP)) && rule->kind == RULE_OFFSET && rule->base == SP &&
                  (rule->fp & 0xff) == (BASE_CFA << 2 | SAVED_AT) && rule->pc == rule->fp + 8 * 256;
  u64 cfa = by_record ? read_register(cpu_number, FP) - (rule->fp >> 8)
                      : read_register(cpu_number, rule->base) + rule->offset;
  if (rule->kind == RULE_LOADED) {
    if (rule->scale)
      cfa += read_register(cpu_number, rule->index) * rule->scale;
    cfa = read_word(cpu_number, cfa) + rule->addend;
  }
  u64 above_cfa = 0;
  if (HAS_LINK_REGISTER && rule->kind == RULE_SCALABLE) {
    u64 granules = vector_granules();
    if (!granules)
      return END_HANDED_OFF;
    cfa += granules * rule->scale;
    above_cfa = granules * rule->addend;
  }
  u64 pc = recover(cpu_number, rule->pc, REGISTER_COUNT, cfa);
  u64 sp = recover(cpu_number, rule->sp, REGISTER_COUNT, cfa) + above_cfa;
  if (READ_ONCE(cpu->failure))
    return cpu->failure;
  if (sp == cpu->registers[SP] && pc == (last_frame(cpu) & ~INTERRUPTED))
    return CUT_INVALID_RULE;

  u32 known = BIT(SP) | (cpu->known & -(rule->flags & KEEPS_OTHERS) & ~(BIT(FP) | BIT(EXTRA)));
  u64 fp = recover_optional(cpu, cpu_number, rule->fp, FP, cfa, &known);
  u64 extra = recover_optional(cpu, cpu_number, rule->extra, EXTRA, cfa, &known);
  cpu->registers[SP] = sp;
  cpu->registers[FP] = fp;
  cpu->registers[EXTRA] = extra;
  cpu->known = known;
  return push_caller(cpu, pc, rule->flags & INTERRUPTS_CALLER ? INTERRUPTED : 0);
}

INLINE int step_by_frame_pointer(struct cpu *cpu, u32 cpu_number) {
  if (!has_plausible_frame_pointer(cpu))
    return CUT_NO_RULE;
  int outcome = step_by_rule(cpu_number);
  if (HAS_LINK_REGISTER)
    cpu->known &= ~BIT(SP);
  return outcome == GO_ON ? GO_ON : CUT_NO_RULE;
}

INLINE int step_through_signal(struct cpu *cpu) {
  struct signal_registers *saved = &cpu->signal_registers;
  if (probe_read_user(saved, sizeof *saved, cpu->registers[SP] + SIGNAL_REGISTERS_AT))
    return CUT_UNREADABLE_STACK;
  copy_signal_registers(cpu->registers, saved);
  cpu->known = ALL_KNOWN;
  return push_caller(cpu, saved->ip, INTERRUPTED);
}

// Goes from a Go thread's own stack back to its goroutine's. `GoSwitch` in crates/unwind has the equations.
GLOBAL int step_to_goroutine(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  const struct rule *rule = &cpu->rule;
  u64 sp = cpu->registers[SP], pc_at;
  u32 known = BIT(SP);
  if (rule->kind == RULE_GO_CGO) {
    u64 depth = read_word(cpu_number, sp + rule->offset);
    u64 g = read_word(cpu_number, sp + rule->offset + (HAS_LINK_REGISTER ? -8 : 8));
    pc_at = g ? read_word(cpu_number, g + G_STACK_HIGH) - depth : depth;
    sp = pc_at + rule->addend;
    pc_at = HAS_LINK_REGISTER ? pc_at : sp - 8;
  } else {
    u64 own = cpu->registers[GOROUTINE];
    u64 low = read_word(cpu_number, own + G_STACK_LOW), high = read_word(cpu_number, own + G_STACK_HIGH);
    if (sp < low || sp >= high)
      fail(cpu, CUT_LOST_REGISTER);
    u64 g = read_word(cpu_number, read_word(cpu_number, own + G_THREAD) + rule->offset);
    sp = read_word(cpu_number, g + G_SAVED_SP);
    pc_at = sp;
    if (rule->kind == RULE_GO_SYSTEM) {
      sp += rule->addend;
    } else {
      pc_at = g + G_SAVED_PC;
      if (HAS_LINK_REGISTER) {
        cpu->registers[EXTRA] = read_word(cpu_number, g + rule->addend);
        known |= BIT(EXTRA);
      }
    }
  }
  cpu->registers[SP] = sp;
  cpu->known = known;
  return push_caller(cpu, read_word(cpu_number, pc_at), 0);
}

// Looks up the rule of the last frame, which run_cached() could not step for the given `reason`. A simple rule that was
// NOT_CACHED is left in the cache for run_cached(), and any other is carried out here.
GLOBAL int step(u32 cpu_number, int reason) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  struct rule *rule = &cpu->rule;
  u64 address = lookup_address(last_frame(cpu));
  int end = find_rule(cpu, cpu_number, address);
  if (end != GO_ON)
    return end;

  int may_cache = reason == NOT_CACHED;
  if (rule->kind == RULE_MISSING && UNLIKELY(cpu->keeps_pointers)) {
    int answer = step_in_runtime(cpu_number, address);
    if (answer == STEP_IN_USER_SPACE)
      return END_HANDED_OFF;
    if (answer == STEP_BY_RULE)
      may_cache = 0;
    narrow_rule_to(cpu, address);
  }

  u32 kind = rule->kind;
  if (kind == RULE_MISSING) {
    // The frame pointer is in doubt if the fast path has failed to follow it, or if the frame was interrupted.
    if (last_frame(cpu) & INTERRUPTED)
      may_cache = 0;
    int is_in_doubt = !may_cache;
    if ((u32)rule->addend == GENERATED_AND_WATCHED) {
      if (is_in_doubt && !frame_pointer_leads_on(cpu_number))
        return END_HANDED_OFF;
      watch_generated(cpu_number, address);
    }
    frame_pointer_rule(rule);
    // On arm64 this step loses the stack pointer, which the fast path cannot express.
    if (HAS_LINK_REGISTER)
      may_cache = 0;
    if (cpu->sample.user_frames == 1)
      send_leaf(cpu_number);
  } else if (kind == RULE_PLT) {
    rule->offset += address % 16 >= rule->scale ? 8 : 0;
    rule->kind = RULE_OFFSET;
    narrow_rule_to(cpu, address);
  }
  if (may_cache && cache_rule(cpu_number, kind == RULE_MISSING))
    return GO_ON;
  cpu->first_checkable = cpu->sample.user_frames + 1;
  if (kind == RULE_ROOT)
    return END_ROOT;
  if (cpu->sample.user_frames >= MAX_FRAMES)
    return CUT_TOO_DEEP;

  if (rule->flags & MAY_BE_NEW_THREAD && cpu->known & BIT(RESULT) && !cpu->registers[RESULT])
    return END_ROOT;

  cpu->failure = 0;
  if (HAS_LINK_REGISTER && !(cpu->known & BIT(SP)) && (kind == RULE_SIGNAL || kind >= RULE_GO_GROW))
    return CUT_LOST_REGISTER;
  switch (kind) {
  case RULE_MISSING:
    return step_by_frame_pointer(cpu, cpu_number);
  case RULE_SIGNAL:
    return step_through_signal(cpu);
  case RULE_OFFSET ... RULE_SCALABLE:
    return step_by_rule(cpu_number);
  case RULE_GO_GROW ... RULE_GO_CGO:
    return step_to_goroutine(cpu_number);
  case RULE_NON_LOCAL_JUMP:
    return CUT_NON_LOCAL_JUMP;
  case RULE_UNSUPPORTED:
    return CUT_UNSUPPORTED_RULE;
  default:
    return CUT_INVALID_RULE;
  }
}
