// SPDX-License-Identifier: MIT OR GPL-2.0
// OpenJDK's HotSpot. This reads which method each frame of its interpreter runs, and what helps to find a caller that
// the frame pointers skip. crates/runtimes/src/hotspot names the frames, and its frames.rs is the twin of this file.
#pragma once
#include "../../runtime.h"
#include "layout.h"

// With -XX:+PreserveFramePointer, HotSpot's code keeps frame pointers. Without it, user space cuts the stack at the
// first compiled method.
INLINE int hotspot_step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule) {
  return STEP_BY_FRAME_POINTER;
}

INLINE int hotspot_is_in_code_cache(const struct hotspot_config *config, u64 address) {
  return address - config->code_start < config->code_bytes;
}

INLINE void hotspot_note_return(struct cpu *cpu, u16 place, u64 sp, u64 word) {
  u64 address = stripped(word);
  if (hotspot_is_in_code_cache(RUNTIME_CONFIG(cpu, struct hotspot_config), address))
    ADD_ITEM(cpu, struct hotspot_return, .kind = HOTSPOT_RETURN, .place = place, .stack_pointer = sp,
             .address = address);
}

// Some of HotSpot's stubs leave their caller's frame pointer in place. This adds what may be the return address of the
// frame with `index`, in case it is such a stub's.
GLOBAL int hotspot_read_returns(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 sp = frame_stack_pointer(cpu, index);
  u64 top[HOTSPOT_RETURN_WORDS];
  probe_read_user(top, sizeof top, sp);
  for (int i = 0; i < HOTSPOT_RETURN_WORDS; i++)
    hotspot_note_return(cpu, i, sp, top[i]);
  if (index == 0)
    hotspot_note_return(cpu, HOTSPOT_IN_REGISTER, sp, cpu->registers[HOTSPOT_EXCEPTION_PC]);
  return 0;
}

// User space names code and methods by reading the JVM's memory, so each new one wakes it at once.
GLOBAL int hotspot_read_frame(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || index >= cpu->sample.user_frames)
    return 0;
  const struct hotspot_config *config = RUNTIME_CONFIG(cpu, struct hotspot_config);
  u64 address = frame_address(cpu, index);
  int is_in_code_cache = hotspot_is_in_code_cache(config, address);
  if (is_in_code_cache)
    wake_if_new(cpu, key_in_process(cpu, index ? address : address >> LEAF_PLACE_BITS));
  if (index + 1 >= cpu->sample.user_frames)
    return 0;

  // A leaf can have its caller's frame pointer, and so can a stub that has called the JVM's own C++.
  int may_have_callers_pointer =
      index == 0 || (is_in_code_cache && !hotspot_is_in_code_cache(config, frame_address(cpu, index - 1)));
  if (may_have_callers_pointer && is_in_code_cache)
    hotspot_read_returns(cpu_number, index);
  int is_interpreted = address - config->interpreter_start < config->interpreter_bytes;
  if (!may_have_callers_pointer && !is_interpreted)
    return 1;

  u64 fp = frame_pointer_of(cpu, index);
  u64 method = peek(fp + HOTSPOT_METHOD_FROM_FP);
  u32 bytecode = peek(fp + HOTSPOT_BYTECODE_FROM_FP);
  ADD_ITEM(cpu, struct hotspot_frame, .kind = HOTSPOT_FRAME, .index = index, .bytecode = bytecode, .method = method);
  if (is_interpreted)
    wake_if_new(cpu, key_in_process(cpu, method));
  return 1;
}

DEFINE_LOOP_OVER_FRAMES(hotspot_read_frames, hotspot_read_frame)

INLINE void hotspot_read(struct cpu *cpu, u32 cpu_number) { hotspot_read_frames(cpu_number); }
