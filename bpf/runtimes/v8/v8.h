// SPDX-License-Identifier: MIT OR GPL-2.0
// V8, as in Node. This reads which function each of its frames runs. That cannot wait, since a frame points to a
// closure, and the collector moves those all the time. crates/runtimes/src/v8 names them, and its frames.rs is the twin
// of this file.
#pragma once
#include "../../runtime.h"
#include "layout.h"

struct v8_state {
  // The leaf has made no frame, so it is a part of the interpreter or is on its way to a callee.
  u64 is_leaf_frameless;
  // Neighbouring frames often share their script.
  u64 last_script, last_script_id;
};

// All of V8's code keeps frame pointers.
INLINE int v8_step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule) { return STEP_BY_FRAME_POINTER; }

INLINE int is_v8_object(u64 word) { return word % 8 == V8_TAG; }

// The offset that the interpreter has come to, if the frame at `fp` is its own. It is a small integer, in the upper
// half of a word.
INLINE u32 v8_bytecode_offset(struct cpu *cpu, u32 index, u64 fp) {
  const struct v8_config *config = RUNTIME_CONFIG(cpu, struct v8_config);
  u64 bytecode = stack_word(cpu, fp + V8_BYTECODE_FROM_FP), saved = stack_word(cpu, fp + V8_OFFSET_FROM_FP);
  if (fp + V8_OFFSET_FROM_FP < frame_stack_pointer(cpu, index) || !is_v8_object(bytecode) || (u32)saved)
    return 0;
  // The slot is written only before a call.
  int is_running = index <= RUNTIME_STATE(cpu, struct v8_state)->is_leaf_frameless;
  if (is_running && cpu->registers[bounded(config->bytecode_register, REGISTER_COUNT)] == bytecode)
    return cpu->registers[bounded(config->offset_register, REGISTER_COUNT)];
  return saved >> 32;
}

// Fills in the fields of `item` that tell which function `closure` is of. False if it is of none.
INLINE int v8_identify(struct cpu *cpu, u64 closure, struct v8_frame *item) {
  const struct v8_config *config = RUNTIME_CONFIG(cpu, struct v8_config);
  struct v8_state *state = RUNTIME_STATE(cpu, struct v8_state);
  u64 shared = peek(closure - V8_TAG + config->function_shared);
  u64 fields[3] = {};
  if (!is_v8_object(shared) || probe_read_user(fields, sizeof fields, shared - V8_TAG + config->shared_script))
    return 0;
  if (fields[0] != state->last_script) {
    state->last_script = fields[0];
    state->last_script_id = peek(fields[0] - V8_TAG + V8_SCRIPT_ID) >> 32;
  }
  item->object = shared;
  item->script_id = state->last_script_id;
  item->function_id = fields[V8_FUNCTION_ID_FROM_SCRIPT / 8] >> 32;
  return 1;
}

GLOBAL int v8_read_function(u32 cpu_number, u32 index, u64 fp, u64 closure) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct v8_frame item = {.kind = V8_JAVASCRIPT, .index = index};
  if (!v8_identify(cpu, closure, &item)) {
    ADD_ITEM(cpu, struct v8_frame, .kind = V8_UNREAD, .index = index);
    return 0;
  }
  item.offset = v8_bytecode_offset(cpu, index, fp);
  *(struct v8_frame *)reserve_item(cpu, sizeof item) = item;
  // User space keeps the tables of a whole piece of code, so a function is news only in another page.
  u64 page = frame_address(cpu, index) >> 12;
  tell_if_new(cpu, mix(mix(key_in_process(cpu, item.object), item.script_id), page));
  return 0;
}

GLOBAL int v8_add_if_function(u32 cpu_number, u64 word) {
  struct cpu *cpu = element(&cpus, cpu_number);
  struct v8_frame item = {.kind = V8_AT_HAND};
  if (cpu && is_v8_object(word) && v8_identify(cpu, word, &item))
    *(struct v8_frame *)reserve_item(cpu, sizeof item) = item;
  return 0;
}

// Code that has yet to make its frame has its closure in a register. Code that has left its frame has not overwritten
// that, below the stack pointer.
INLINE void v8_read_functions_at_hand(struct cpu *cpu, u32 cpu_number) {
  const struct v8_config *config = RUNTIME_CONFIG(cpu, struct v8_config);
  u64 slot = frame_stack_pointer(cpu, 0) + V8_FUNCTION_FROM_FP;
  v8_add_if_function(cpu_number, cpu->registers[bounded(config->function_register, REGISTER_COUNT)]);
  v8_add_if_function(cpu_number, stack_word(cpu, slot));
  v8_add_if_function(cpu_number, stack_word(cpu, slot - config->popped_bytes));
}

GLOBAL int v8_read_frame(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || index + 1 >= cpu->sample.user_frames)
    return 0;
  const struct v8_config *config = RUNTIME_CONFIG(cpu, struct v8_config);
  // A frame's record leads to its caller's. A builtin that has made no frame has other things there.
  u64 fp = frame_pointer_of(cpu, index);
  int has_record = fp >= frame_stack_pointer(cpu, index) &&
                   (index + 2 >= cpu->sample.user_frames || stack_word(cpu, fp) == frame_pointer_of(cpu, index + 1));
  if (index == 0)
    RUNTIME_STATE(cpu, struct v8_state)->is_leaf_frameless = !has_record;
  if (!has_record || fp + V8_FUNCTION_FROM_FP < frame_stack_pointer(cpu, index))
    return 1;

  u64 context = stack_word(cpu, fp + V8_CONTEXT_FROM_FP), object = stack_word(cpu, fp + V8_FUNCTION_FROM_FP);
  if (is_v8_object(context) && is_v8_object(object)) {
    v8_read_function(cpu_number, index, fp, object);
  } else if (context % 2 == 0 && context - 1 < V8_MARKER_LIMIT) {
    u16 kind = context == config->wasm_marker ? V8_WASM : context == config->regexp_marker ? V8_REGEXP : V8_STUB;
    if (kind == V8_REGEXP)
      object = stack_word(cpu, fp + V8_REGEXP_FROM_FP);
    ADD_ITEM(cpu, struct v8_frame, .kind = kind, .index = index, .object = object);
    tell_if_new(cpu, key_in_process(cpu, frame_address(cpu, index)));
  }
  return 1;
}

DEFINE_LOOP_OVER_FRAMES(v8_read_frames, v8_read_frame)

INLINE void v8_read(struct cpu *cpu, u32 cpu_number) {
  RUNTIME_STATE(cpu, struct v8_state)->last_script = 0;
  if (cpu->sample.user_frames > 1)
    v8_read_functions_at_hand(cpu, cpu_number);
  v8_read_frames(cpu_number);
}
