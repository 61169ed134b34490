// SPDX-License-Identifier: MIT OR GPL-2.0
// V8, as in Node. This reads which bytecode each frame of its interpreter runs, and crates/runtimes/src/v8 names that.
#pragma once
#include "../../runtime.h"
#include "layout.h"

// All of V8's code keeps frame pointers.
INLINE int v8_step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule) { return STEP_BY_FRAME_POINTER; }

// Twin of `V8::read`.
GLOBAL int v8_read_frame(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || index + 1 >= cpu->sample.user_frames)
    return 0;
  const struct v8_config *config = RUNTIME_CONFIG(cpu, struct v8_config);
  // The leaf is always read, because its frame pointer may still be that of a caller which is interpreted.
  if (index != 0 && frame_address(cpu, index) - config->interpreter_start >= config->interpreter_bytes)
    return 1;
  u64 bytecode = peek(frame_pointer_of(cpu, index) + V8_BYTECODE_FROM_FP);
  u32 length = peek(bytecode + V8_LENGTH_IN_BYTECODE);
  ADD_ITEM(cpu, struct v8_frame, .index = index, .length = length, .bytecode = bytecode);
  return 1;
}

DEFINE_LOOP_OVER_FRAMES(v8_read_frames, v8_read_frame)

INLINE void v8_read(struct cpu *cpu, u32 cpu_number) { v8_read_frames(cpu_number); }
