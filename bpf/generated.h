// SPDX-License-Identifier: MIT OR GPL-2.0
// Frames in code that has no rule, which is mostly code that was generated at run time. They are stepped by their frame
// pointers, and user space checks that afterwards, in crates/runtimes/src/generated.
#pragma once
#include "part.h"
#include "seen.h"

// The value of a rule's `pc`, `fp` or `extra` for a register that is saved `offset` bytes from the CFA.
INLINE s32 saved_at(s32 offset) { return offset * 256 | BASE_CFA << 2 | SAVED_AT; }

// The rule of a function that has pointed its frame pointer at the caller's, with the return address above.
INLINE void frame_pointer_rule(struct rule *rule) {
  *rule = (struct rule){.kind = RULE_OFFSET,
                        .base = FP,
                        .offset = 16,
                        .pc = saved_at(-8),
                        .sp = BASE_CFA << 2 | SAVED_VALUE,
                        .fp = saved_at(-16),
                        .extra = SAVED_LOST};
}

INLINE int has_plausible_frame_pointer(struct cpu *cpu) {
  u64 fp = cpu->registers[FP];
  return cpu->known & BIT(FP) && fp % 8 == 0 && fp - cpu->registers[SP] <= MAX_FRAME_BYTES;
}

// Whether the word above the one that the frame pointer points to could be a return address.
GLOBAL int frame_pointer_leads_on(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  return cpu && has_plausible_frame_pointer(cpu) && is_user_address(stripped(peek(cpu->registers[FP] + 8)));
}

// Wakes user space if the last frame, which is at `address`, is at a new place. See GENERATED_AND_WATCHED.
GLOBAL int watch_generated(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 place = cpu->sample.user_frames == 1 ? address >> LEAF_PLACE_BITS : address;
  wake_if_new(cpu, mix(cpu->sample.generation, place));
  return 0;
}

// The interrupted frame may be in its prologue or epilogue, where the frame pointer is still its caller's, so that the
// walk skips that caller. This sends what user space needs to tell, and to put the caller back.
GLOBAL int send_leaf(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct leaf *leaf = &cpu->leaf;
  u64 pc = cpu->frames[0] & ~INTERRUPTED;
  leaf->code_bytes = LEAF_CODE_BYTES;
  if (probe_read_user(leaf->code, LEAF_CODE_BYTES, pc)) {
    // The code may end with its page.
    u64 bytes = bounded(CHUNK - pc % CHUNK, 2 * CHUNK);
    leaf->code_bytes = bytes < LEAF_CODE_BYTES && !probe_read_user(leaf->code, bytes, pc) ? bytes : 0;
  }
  probe_read_user(leaf->words, sizeof leaf->words, cpu->registers[SP]);
  leaf->link = stripped(cpu->registers[EXTRA]);
  return send_part(cpu, &cpu->leaf_part, RECORD_LEAF, sizeof *leaf);
}
