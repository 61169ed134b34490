// SPDX-License-Identifier: MIT OR GPL-2.0
// OpenJDK's HotSpot, whose compiled code keeps no frame pointer. This steps the usual frames: the interpreter's, and a
// compiled method's by the size that its header states. Any other needs a lesson from
// crates/runtimes/src/hotspot/stepping.rs, which is the twin of this file.
#pragma once
#include "prologue.h"
#include "virtual_thread.h"

enum { HOTSPOT_MAX_METHOD_BYTES = 1 << 16 };

// The rule of a frame that starts with its record, and has its end `bytes` above the register `base`.
INLINE void rule_with_record(struct rule *rule, u8 base, u32 bytes) {
  frame_pointer_rule(rule);
  rule->base = base;
  rule->offset = bytes;
}

// The rule of a frame of `bytes` that has not saved the caller's registers.
INLINE void rule_without_record(struct rule *rule, u32 bytes) {
  rule_with_record(rule, SP, bytes);
  rule->fp = SAVED_SAME;
  if (HAS_LINK_REGISTER)
    rule->pc = EXTRA << 2 | SAVED_VALUE;
}

enum { HOTSPOT_EMPTY_FRAME_BYTES = HAS_LINK_REGISTER ? 0 : 8 };

INLINE u64 last_index(struct cpu *cpu) { return cpu->sample.user_frames - 1; }

// Whether the last frame has called a Java method. It then has just the frame that it states.
INLINE int has_called_java(struct cpu *cpu) {
  const struct hotspot_state *state = hotspot_state(cpu);
  u64 callee = last_index(cpu) - 1;
  return !(last_frame(cpu) & INTERRUPTED) && is_in_cache(cpu, frame_address(cpu, callee)) &&
         !(state->stub_time == cpu->sample.time && state->stub_index == callee);
}

// Adds the item of an interpreter's frame, whose rule is in `cpu->rule`.
GLOBAL int read_interpreted_frame(u32 cpu_number, u64 offset) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct hotspot_config *config = hotspot_config(cpu);
  u64 fp = cpu->registers[FP], bytecode_at = fp + config->bytecode_from_fp, is_leaf = last_frame(cpu) & INTERRUPTED;
  u64 method = cpu->registers[HOTSPOT_METHOD_REGISTER], bytecode = 0, kind = HOTSPOT_INTERPRETED_SOMEWHERE;
  if (cpu->rule.kind == RULE_LOADED && cpu->rule.base == FP && (!is_leaf || cpu->registers[SP] <= bytecode_at)) {
    method = stack_word(cpu, fp + HOTSPOT_METHOD_FROM_FP);
    bytecode = stack_word(cpu, bytecode_at);
    kind = HOTSPOT_INTERPRETED;
    // The slot has the bytecode of the frame's last call, and the register the current one unless it has been borrowed.
    if (is_leaf) {
      u64 current = cpu->registers[HOTSPOT_BYTECODE_REGISTER];
      if (current - bytecode + HOTSPOT_MAX_METHOD_BYTES >= 2 * HOTSPOT_MAX_METHOD_BYTES)
        kind = HOTSPOT_INTERPRETED_SOMEWHERE;
      bytecode = current;
    }
  } else if (!is_leaf || !is_in_range(&config->unframed[0], offset)) {
    return 0;
  }
  add_hotspot_item(cpu, kind, last_index(cpu), bytecode, method);
  struct hotspot_state *state = hotspot_state(cpu);
  if (state->unloaded_time != cpu->sample.time) {
    state->unloaded_time = cpu->sample.time;
    probe_read_user(&state->unloaded, sizeof state->unloaded, config->unloaded_classes);
    add_hotspot_item(cpu, HOTSPOT_UNLOADED, last_index(cpu), state->unloaded, 0);
  }
  // After an unloading, another method may be at this address.
  tell_if_new(cpu, mix(key_in_process(cpu, method), state->unloaded));
  return 0;
}

INLINE int step_interpreter(struct cpu *cpu, u32 cpu_number, u64 address) {
  const struct hotspot_config *config = hotspot_config(cpu);
  u64 offset = offset_in_cache(cpu, address);
  int may_be_unframed = 0;
#pragma unroll
  for (u64 i = 0; i < HOTSPOT_UNFRAMED_RANGES; i++)
    may_be_unframed |= is_in_range(&config->unframed[i], offset);
  if (!may_be_unframed) {
    // A callee's locals lie between the two frames, so the caller's stack pointer has a slot of its own.
    cpu->rule = (struct rule){.kind = RULE_LOADED,
                              .base = FP,
                              .offset = HOTSPOT_SENDER_SP_FROM_FP,
                              .pc = 8 << 8 | FP << 2 | SAVED_AT,
                              .sp = BASE_CFA << 2 | SAVED_VALUE,
                              .fp = FP << 2 | SAVED_AT,
                              .extra = SAVED_LOST};
  } else if (!find_lesson(cpu_number, address, 0)) {
    return STEP_IN_USER_SPACE;
  }
  read_interpreted_frame(cpu_number, offset);
  return STEP_BY_RULE;
}

// Steps a compiled method that was interrupted, or that has called a stub or the JVM. It may be making its frame or
// have pushed something, so the result is a guess unless it is a lesson.
GLOBAL int guess_compiled_frame(u32 cpu_number, u64 address, u32 compile_id) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return STEP_IN_USER_SPACE;
  if (find_lesson(cpu_number, address, compile_id)) {
    add_hotspot_item(cpu, HOTSPOT_TAUGHT, last_index(cpu), 0, 0);
    return STEP_BY_RULE;
  }
  int frame = last_frame(cpu) & INTERRUPTED ? frame_of_interrupted_method(cpu_number, address) : HOTSPOT_WHOLE;
  u32 bytes = blob_frame_bytes(cpu);
  switch (frame) {
  case HOTSPOT_WHOLE:
    rule_with_record(&cpu->rule, SP, bytes);
    // Only the JVM's own code calls a compiled method.
    return is_in_cache(cpu, stripped(stack_word(cpu, cpu->registers[SP] + bytes - 8))) ? STEP_BY_RULE
                                                                                       : STEP_IN_USER_SPACE;
  case HOTSPOT_ONLY_RECORD:
    rule_with_record(&cpu->rule, SP, 16);
    break;
  case HOTSPOT_EMPTY:
    rule_without_record(&cpu->rule, HOTSPOT_EMPTY_FRAME_BYTES);
    break;
  case HOTSPOT_UNSAVED:
    rule_without_record(&cpu->rule, bytes);
    break;
  default:
    return STEP_IN_USER_SPACE;
  }
  add_hotspot_item(cpu, HOTSPOT_PARTLY_BUILT, last_index(cpu), cpu->rule.offset, 0);
  return STEP_BY_RULE;
}

INLINE int step_compiled_method(struct cpu *cpu, u32 cpu_number, u64 address) {
  u32 compile_id = blob_field(hotspot_state(cpu), hotspot_config(cpu)->fields.compile_id);
  if (tell_if_new(cpu, mix(key_in_process(cpu, address), compile_id)))
    add_hotspot_item(cpu, HOTSPOT_COMPILE_ID, last_index(cpu), compile_id, 0);
  rule_with_record(&cpu->rule, SP, blob_frame_bytes(cpu));
  if (!(last_frame(cpu) & INTERRUPTED) && is_in_method_stubs(cpu, address)) {
    u64 pc = original_pc(cpu, cpu->registers[SP]);
    add_hotspot_item(cpu, HOTSPOT_ORIGINAL_PC, last_index(cpu), 0, pc);
    tell_if_new(cpu, key_in_process(cpu, pc));
    return STEP_BY_RULE;
  }
  // The JVM may put another method here one day. User space then meets that, and has the cache forgotten.
  return has_called_java(cpu) ? STEP_BY_LASTING_RULE : guess_compiled_frame(cpu_number, address, compile_id);
}

// A frame in the stubs that bring a virtual thread's frames back has taken the place of its callers up to the entry.
INLINE int step_thawing_stub(struct cpu *cpu, u32 cpu_number) {
  struct hotspot_state *state = hotspot_state(cpu);
  u64 entry = find_continuation_entry(cpu_number, cpu->registers[SP]);
  if (!entry)
    return STEP_IN_USER_SPACE;
  if (has_called_java(cpu)) {
    state->barrier_time = cpu->sample.time;
    state->barrier_index = last_index(cpu);
    state->continuation = stack_word(cpu, entry + HOTSPOT_ENTRY_CONTINUATION);
  }
  rule_with_record(&cpu->rule, SP, entry + HOTSPOT_ENTRY_FRAME - cpu->registers[SP]);
  return STEP_BY_RULE;
}

GLOBAL int hotspot_step_frame(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return STEP_IN_USER_SPACE;
  const struct hotspot_config *config = hotspot_config(cpu);
  struct hotspot_state *state = hotspot_state(cpu);
  u64 offset = offset_in_cache(cpu, address);
  if (is_in_range(&config->interpreter, offset))
    return step_interpreter(cpu, cpu_number, address);
  if (offset + 1 == config->call_stub_return) {
    frame_pointer_rule(&cpu->rule);
    return STEP_BY_LASTING_RULE;
  }
  if (is_in_range(&config->thawing, offset))
    return step_thawing_stub(cpu, cpu_number);
  if (!find_blob(cpu_number, address))
    return STEP_IN_USER_SPACE;
  u64 name = blob_field(state, config->fields.name);
  if (name == config->method_name)
    return step_compiled_method(cpu, cpu_number, address);

  state->stub_time = cpu->sample.time;
  state->stub_index = last_index(cpu);
  if (name == config->vtable_name) {
    tell_if_new(cpu, key_in_process(cpu, state->blob));
    rule_without_record(&cpu->rule, HOTSPOT_EMPTY_FRAME_BYTES);
    return STEP_BY_RULE;
  }
  return find_lesson(cpu_number, address, (u32)blob_field(state, config->fields.size)) ? STEP_BY_RULE
                                                                                       : STEP_IN_USER_SPACE;
}

INLINE int hotspot_step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule) {
  return hotspot_step_frame(cpu_number, address);
}

INLINE void hotspot_read(struct cpu *cpu, u32 cpu_number) { read_virtual_thread(cpu, cpu_number); }
