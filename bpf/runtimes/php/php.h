// SPDX-License-Identifier: MIT OR GPL-2.0
// PHP. This follows the thread's list of `zend_execute_data`. A frame's position is its line.
// crates/runtimes/src/php/stopped.rs is the twin of this file, for a thread that is waiting.
#pragma once
#include "../script/script.h"
#include "layout.h"

// Built with GCC, the interpreter keeps the current frame and instruction in these registers. It stores the
// instruction in the frame only before it calls something.
#ifdef ARCH_aarch64
enum { PHP_FRAME_REGISTER = 27, PHP_OPLINE_REGISTER = 28 };
#else
enum { PHP_FRAME_REGISTER = 14, PHP_OPLINE_REGISTER = 15 };
#endif

struct php_state {
  struct script_state script;
  // The next frame to read, once those in `delegating` have been.
  u64 frame;
  // The frames of the generators that wait in `yield from`, outermost first.
  u64 delegating[PHP_MAX_DELEGATING], delegating_count;
  u64 head[SCRIPT_BUFFER_WORDS], function[SCRIPT_BUFFER_WORDS];
  // What was hashed last. Neighbouring frames often share these.
  u64 last_function, last_key, last_class, class_name, class_hash, last_file, file_hash;
};

INLINE const struct php_config *php_config(struct cpu *cpu) { return RUNTIME_CONFIG(cpu, struct php_config); }
INLINE struct php_state *php_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct php_state); }

INLINE u64 php_text(u64 string) { return string ? string + PHP_STRING_TEXT : 0; }

GLOBAL int is_own_php_storage(u32 cpu_number, u64 storage) {
  if (!element(&cpus, cpu_number) || !storage)
    return 0;
  return thread_pointer(current_task()) - peek(storage + PHP_STORAGE_THREAD) <= THREAD_BELOW_POINTER;
}
DEFINE_TLS_SEARCH(find_php_storage, is_own_php_storage)

GLOBAL int php_start(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_DONE;
  const struct php_config *php = php_config(cpu);
  struct php_state *state = php_state(cpu);
  u64 globals = php->globals;
  if (php->tls.way != TLS_NONE) {
    u64 storage = find_php_storage(cpu_number, thread_variables(&php->tls), php->tls.words);
    if (!storage)
      return SCRIPT_DONE;
    globals = storage + peek(php->globals);
  }
  state->frame = peek(globals + php->globals_frame);
  state->delegating_count = 0;
  state->last_function = 0;
  state->last_class = state->class_name = state->class_hash = 0;
  state->last_file = state->file_hash = 0;
  add_script_item(cpu, SCRIPT_ANCHOR, peek(globals + PHP_GLOBALS_BAILOUT));
  return GO_ON;
}

// The key of the function whose start is in the state.
GLOBAL u64 identify_php_function(u32 cpu_number, u64 file) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct php_state *state = php_state(cpu);
  u64 class = field_of(state->function, PHP_FUNCTION_SCOPE);
  if (class != state->last_class) {
    state->last_class = class;
    state->class_name = class ? php_text(peek(class + PHP_CLASS_NAME)) : 0;
    state->class_hash = hash_script_text(cpu_number, state->class_name);
  }
  if (file != state->last_file) {
    state->last_file = file;
    state->file_hash = hash_script_text(cpu_number, php_text(file));
  }
  u64 name = php_text(field_of(state->function, PHP_FUNCTION_NAME));
  u64 key = key_in_process(cpu, hash_script_text(cpu_number, name));
  key = mix(mix(key, state->class_hash), state->file_hash);
  if (!is_seen(cpu, key)) {
    struct script_state *script = begin_script_function(cpu);
    script->parts[SCRIPT_NAME].address = name;
    script->parts[SCRIPT_OWNER].address = state->class_name;
    script->parts[SCRIPT_FILE].address = php_text(file);
    send_script_function(cpu, cpu_number, key);
  }
  return key;
}

// The line of the frame at `frame`, whose start and whose function's start are in the state.
GLOBAL u32 php_line(u32 cpu_number, u64 frame) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_SOMEWHERE;
  const struct php_config *php = php_config(cpu);
  struct php_state *state = php_state(cpu);
  u64 ops = field_of(state->function, php->function_ops);
  u64 bytes = (u64)(u32)field_of(state->function, php->function_op_count) * PHP_OP_BYTES;
  u64 op = cpu->registers[PHP_OPLINE_REGISTER];
  if (cpu->registers[PHP_FRAME_REGISTER] != frame || op - ops >= bytes)
    op = field_of(state->head, PHP_FRAME_OPLINE);
  return op - ops < bytes ? (u32)peek(op + PHP_OP_LINE) : SCRIPT_SOMEWHERE;
}

// Only the innermost generator of a chain of `yield from` is in the list. A frame with no function stands for the
// others, and leads to the outermost.
GLOBAL int find_delegating_generators(u32 cpu_number, u64 generator) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_BROKEN;
  const struct php_config *php = php_config(cpu);
  struct php_state *state = php_state(cpu);
  for (u64 i = 0; i < PHP_MAX_DELEGATING; i++) {
    u64 inner = peek(generator + php->generator_parent);
    state->delegating_count = i;
    if (!inner)
      return GO_ON;
    state->delegating[i] = peek(generator + php->generator_frame);
    generator = inner;
  }
  return SCRIPT_TOO_DEEP;
}

// Reads the start of `function` into the state. That of a function in C is shorter, and may end with its page.
INLINE int read_php_function(const struct php_config *php, struct php_state *state, u64 function) {
  if (!probe_read_user(state->function, bounded(php->function_file + 8, SCRIPT_BUFFER_BYTES), function))
    return 1;
  return !probe_read_user(state->function, PHP_FUNCTION_SCOPE + 8, function) &&
         (u8)state->function[0] == PHP_INTERNAL_FUNCTION;
}

GLOBAL int php_read_frame(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_BROKEN;
  const struct php_config *php = php_config(cpu);
  struct php_state *state = php_state(cpu);
  u64 is_delegating = state->delegating_count;
  u64 frame = state->frame;
  if (is_delegating)
    frame = state->delegating[bounded(--state->delegating_count, PHP_MAX_DELEGATING)];
  if (!frame)
    return is_delegating ? GO_ON : SCRIPT_DONE;
  if (!has_room_for_script_frame(cpu))
    return SCRIPT_TOO_DEEP;
  if (probe_read_user(state->head, PHP_FRAME_BYTES, frame))
    return SCRIPT_BROKEN;
  u32 call_info = 0;
  if (!is_delegating) {
    state->frame = field_of(state->head, PHP_FRAME_PREVIOUS);
    call_info = field_of(state->head, PHP_FRAME_CALL_INFO);
  }

  u64 function = field_of(state->head, PHP_FRAME_FUNCTION);
  if (!function && (u8)call_info == PHP_IS_OBJECT)
    return find_delegating_generators(cpu_number, field_of(state->head, PHP_FRAME_THIS));
  if (!function)
    return GO_ON;
  if (function != state->last_function) {
    state->last_function = function;
    state->last_key = 0;
    // The frame at the bottom of a fiber is blank, and its function is a constant whose page may not be mapped yet.
    if (!read_php_function(php, state, function)) {
      if (call_info || field_of(state->head, PHP_FRAME_OPLINE))
        return SCRIPT_BROKEN;
      state->function[0] = PHP_INTERNAL_FUNCTION;
    }
  }
  if ((u8)state->function[0] == PHP_INTERNAL_FUNCTION) {
    // Only that one has no name.
    if (field_of(state->function, PHP_FUNCTION_NAME))
      add_script_frame(cpu, identify_php_function(cpu_number, 0), SCRIPT_SOMEWHERE);
    else
      add_script_item(cpu, SCRIPT_OTHER_STACK, 0);
    return GO_ON;
  }
  // One with no instructions only stands in for another, as for `__call`.
  if (!(u32)field_of(state->function, php->function_op_count))
    return GO_ON;
  if (!state->last_key)
    state->last_key = identify_php_function(cpu_number, field_of(state->function, php->function_file));
  add_script_frame(cpu, state->last_key, php_line(cpu_number, frame));
  if (call_info & PHP_CALL_TOP)
    add_script_item(cpu, SCRIPT_LOOP, 0);
  return GO_ON;
}

DEFINE_SCRIPT_READER(php_read, php_start, php_read_frame)
