// SPDX-License-Identifier: MIT OR GPL-2.0
// Ruby. This reads the control frames of the current fiber. A frame's position is the address of its next instruction,
// in words. crates/runtimes/src/ruby/stopped.rs is the twin of this file, for a thread that is waiting.
#pragma once
#include "../script/script.h"
#include "layout.h"

// All that is read of a body lies in this much.
enum { RUBY_BODY_BYTES = 176 };
// Frames are read in blocks, which hold eight of them.
enum { RUBY_BLOCK_BYTES = 512 };

struct ruby_state {
  struct script_state script;
  // The next frame to read, and the end of the frames.
  u64 frame, end;
  // A copy of some frames, and the addresses that it is of.
  u64 block[(RUBY_BLOCK_BYTES + 40) / 8], block_start, block_bytes;
  u64 head[5], env[3], object[5], body[SCRIPT_BUFFER_WORDS];
  // The facts of the method that was read last, and their hash.
  u64 method[SCRIPT_FACT_WORDS], method_hash;
  // Whether an eval lies between the frame and that method.
  u64 is_in_eval;
};

INLINE const struct ruby_config *ruby_config(struct cpu *cpu) { return RUNTIME_CONFIG(cpu, struct ruby_config); }
INLINE struct ruby_state *ruby_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct ruby_state); }

// Whether `context` is an execution context. If so, its frames are the next to be read, and its start is in `head`.
GLOBAL int take_ruby_context(u32 cpu_number, u64 context) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !context)
    return 0;
  struct ruby_state *state = ruby_state(cpu);
  if (probe_read_user(state->head, RUBY_CONTEXT_TAG + 8, context))
    return 0;
  u64 stack = state->head[RUBY_CONTEXT_STACK / 8], words = state->head[RUBY_CONTEXT_STACK_WORDS / 8];
  state->frame = state->head[RUBY_CONTEXT_FRAME / 8];
  state->end = stack + 8 * words;
  return stack && words < RUBY_MAX_STACK_WORDS && state->frame - stack < 8 * words &&
         (state->end - state->frame) % ruby_config(cpu)->frame_bytes == 0;
}
DEFINE_TLS_SEARCH(find_ruby_context, take_ruby_context)

GLOBAL int ruby_start(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_DONE;
  const struct ruby_config *ruby = ruby_config(cpu);
  struct ruby_state *state = ruby_state(cpu);
  if (!find_ruby_context(cpu_number, thread_variables(&ruby->tls), ruby->tls.words))
    return SCRIPT_DONE;
  state->block_bytes = 0;
  add_script_item(cpu, SCRIPT_ANCHOR, state->head[RUBY_CONTEXT_TAG / 8]);
  return GO_ON;
}

// Where the characters of a string are, or those of the first string in an array. 0 for any other object.
GLOBAL u64 ruby_text(u32 cpu_number, u64 object) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 *words = ruby_state(cpu)->object;
  probe_read_user(words, sizeof ruby_state(cpu)->object, object);
  if ((words[0] & RUBY_TYPE) == RUBY_TYPE_ARRAY) {
    object = words[0] & RUBY_ARRAY_EMBEDDED ? words[RUBY_ARRAY_ELEMENTS / 8] : peek(words[RUBY_ARRAY_POINTER / 8]);
    probe_read_user(words, sizeof ruby_state(cpu)->object, object);
  }
  if ((words[0] & RUBY_TYPE) != RUBY_TYPE_STRING)
    return 0;
  if (words[0] & RUBY_STRING_NOT_EMBEDDED)
    return words[RUBY_STRING_POINTER / 8];
  return object + ruby_config(cpu)->string_embedded;
}

// A block's method is that of the outermost environment around it. This moves the state's `env` there.
GLOBAL int find_local_ruby_env(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct ruby_state *state = ruby_state(cpu);
  u64 *env = state->env;
  for (u64 i = 0; i < RUBY_MAX_NESTED_BLOCKS; i++) {
    if ((env[RUBY_ENV_FLAGS / 8] & RUBY_FRAME_MAGIC) == RUBY_MAGIC_EVAL)
      WRITE_ONCE(state->is_in_eval, 1);
    if (env[RUBY_ENV_FLAGS / 8] & RUBY_ENV_LOCAL)
      return 1;
    // The low bits are a tag.
    probe_read_user(env, sizeof state->env, (env[RUBY_ENV_OUTER / 8] & -4) - RUBY_ENV_FLAGS);
  }
  return 0;
}

// Reads the facts of the method that the state's `env` lies in. They are zero if there is none.
GLOBAL int read_ruby_method(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct ruby_state *state = ruby_state(cpu);
  __builtin_memset(state->method, 0, sizeof state->method);
  state->method_hash = 0;
  state->is_in_eval = 0;
  if (!find_local_ruby_env(cpu_number))
    return 0;
  u64 method = state->env[RUBY_ENV_METHOD / 8];
  if (!method)
    return 0;
  probe_read_user(state->object, sizeof state->object, method);
  if ((state->object[0] & RUBY_INTERNAL_TYPE) == RUBY_SPECIAL_VARIABLES) {
    method = state->object[RUBY_SPECIAL_METHOD / 8];
    probe_read_user(state->object, sizeof state->object, method);
  }
  if ((state->object[0] & RUBY_INTERNAL_TYPE) != RUBY_METHOD_ENTRY)
    return 0;
  state->method[RUBY_FACT_METHOD] = method;
  state->method[RUBY_FACT_OWNER] = state->object[RUBY_METHOD_OWNER / 8];
  probe_read_user(&state->method[RUBY_FACT_ID], 16, state->object[RUBY_METHOD_DEFINITION / 8] + RUBY_DEFINITION_ID);
  // No two definitions ever have the same serial number.
  state->method_hash = mix(mix(1, state->method[RUBY_FACT_SERIAL]), state->method[RUBY_FACT_OWNER]);
  return 1;
}

// The field at `offset` of a class or a module. Before 3.3 it is the first instance variable, which is nearly always
// the one wanted; user space checks that.
GLOBAL u64 ruby_class_field(u32 cpu_number, u64 class, u64 offset) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 type = peek(class) & RUBY_TYPE;
  if (!cpu || class % 8 || (type != RUBY_TYPE_CLASS && type != RUBY_TYPE_MODULE))
    return 0;
  u64 style = ruby_config(cpu)->class_style;
  if (style == RUBY_CLASS_HAS_FIELDS)
    return peek(class + offset);
  if (style == RUBY_CLASS_HAS_ARRAY)
    return peek(peek(class + RUBY_CLASS_VARIABLES));
  u64 table = peek(peek(class + RUBY_CLASS_EXTENSION) + RUBY_EXTENSION_TABLE);
  return peek(peek(table + RUBY_TABLE_ENTRIES) + RUBY_ENTRY_VALUE);
}

// Starts a function that is, or lies in, the method in the state.
INLINE struct script_state *begin_ruby_function(struct cpu *cpu, u32 cpu_number) {
  const struct ruby_config *ruby = ruby_config(cpu);
  struct script_state *script = begin_script_function(cpu);
  __builtin_memcpy(script->facts, ruby_state(cpu)->method, sizeof script->facts);
  u64 class = script->facts[RUBY_FACT_OWNER];
  if ((peek(class) & (RUBY_TYPE | ruby->singleton)) == (RUBY_TYPE_CLASS | ruby->singleton)) {
    script->facts[RUBY_FACT_IS_SINGLETON] = 1;
    class = ruby_class_field(cpu_number, class, ruby->class_attached);
  }
  u64 name = ruby_class_field(cpu_number, class, ruby->class_name);
  script->parts[SCRIPT_OWNER].address = ruby_text(cpu_number, name);
  return script;
}

// The size of the table of starts for code of so many words.
INLINE u64 ruby_starts_bytes(u64 words) {
  if (words <= RUBY_STARTS_IN_HEAD)
    return 8 * ((words + RUBY_STARTS_IN_WORD - 1) / RUBY_STARTS_IN_WORD);
  u64 blocks = (words - RUBY_STARTS_IN_HEAD + RUBY_STARTS_IN_BLOCK - 1) / RUBY_STARTS_IN_BLOCK;
  return 8 * (RUBY_STARTS_IN_HEAD / RUBY_STARTS_IN_WORD) + blocks * RUBY_STARTS_BLOCK_BYTES;
}

// The label of the code whose body is in the state.
GLOBAL u64 ruby_label(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 *own = ruby_state(cpu)->body, parent_at = ruby_config(cpu)->body_parent;
  if (!parent_at || (u32)own[0] != RUBY_BODY_OF_EVAL)
    return field_of(own, RUBY_BODY_LABEL);
  u64 body = peek(field_of(own, parent_at) + RUBY_ISEQ_BODY);
  for (u64 i = 1; i < RUBY_MAX_NESTED_EVALS && (u32)peek(body) == RUBY_BODY_OF_EVAL; i++)
    body = peek(peek(body + parent_at) + RUBY_ISEQ_BODY);
  return body ? peek(body + RUBY_BODY_LABEL) : field_of(own, RUBY_BODY_LABEL);
}

// The key of the code at `iseq`, whose method is in the state. 0 if there is no code.
GLOBAL u64 identify_ruby_code(u32 cpu_number, u64 iseq) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct ruby_state *state = ruby_state(cpu);
  u64 key = mix(key_in_process(cpu, iseq), state->method_hash);
  // A method keeps its code and its blocks alive. Any other code may be freed, and must be told by what it holds.
  int is_lasting = state->method_hash && !state->is_in_eval;
  if (is_lasting && is_seen(cpu, key))
    return key;
  probe_read_user(state->object, RUBY_ISEQ_BODY + 8, iseq);
  if ((state->object[0] & RUBY_INTERNAL_TYPE) != RUBY_ISEQ ||
      probe_read_user(state->body, RUBY_BODY_BYTES, state->object[RUBY_ISEQ_BODY / 8]))
    return 0;
  u64 path = ruby_text(cpu_number, field_of(state->body, RUBY_BODY_PATH));
  u64 label = ruby_text(cpu_number, ruby_label(cpu_number));
  if (!is_lasting) {
    key = mix(mix(key, hash_script_text(cpu_number, path)), hash_script_text(cpu_number, label));
    key = mix(mix(key, field_of(state->body, RUBY_BODY_CODE)), field_of(state->body, RUBY_BODY_FIRST_LINE));
    key = mix(key, (u32)field_of(state->body, RUBY_BODY_WORDS));
    if (is_seen(cpu, key))
      return key;
  }
  struct script_state *script = begin_ruby_function(cpu, cpu_number);
  u64 lines = ruby_config(cpu)->body_lines, words = (u32)field_of(state->body, RUBY_BODY_WORDS);
  u64 count = (u32)field_of(state->body, lines + RUBY_LINES_COUNT);
  script->facts[RUBY_FACT_CODE] = field_of(state->body, RUBY_BODY_CODE);
  script->facts[RUBY_FACT_WORDS] = words;
  script->parts[SCRIPT_NAME].address = label;
  script->parts[SCRIPT_FILE].address = path;
  script->parts[SCRIPT_FIRST_TABLE] =
      (struct script_source){field_of(state->body, lines + RUBY_LINES_ENTRIES), count * RUBY_LINE_ENTRY_BYTES};
  script->parts[SCRIPT_SECOND_TABLE] =
      (struct script_source){field_of(state->body, lines + RUBY_LINES_STARTS), ruby_starts_bytes(words)};
  send_script_function(cpu, cpu_number, key);
  return key;
}

// Reads the start of the next frame into `head`.
INLINE int read_ruby_head(struct ruby_state *state) {
  if (state->frame - state->block_start + sizeof state->head > state->block_bytes || !state->block_bytes) {
    u64 left = state->end - state->frame;
    state->block_start = state->frame;
    state->block_bytes = left < RUBY_BLOCK_BYTES ? left : RUBY_BLOCK_BYTES;
    if (probe_read_user(state->block, bounded(READ_ONCE(state->block_bytes) - 1, RUBY_BLOCK_BYTES) + 1, state->frame))
      return 0;
  }
  u64 offset = READ_ONCE(state->frame) - state->block_start;
  __builtin_memcpy(state->head, &state->block[bounded(offset / 8, RUBY_BLOCK_BYTES / 8)], sizeof state->head);
  return 1;
}

INLINE int add_ruby_c_method(struct cpu *cpu, u32 cpu_number) {
  if (!read_ruby_method(cpu_number))
    return SCRIPT_BROKEN;
  u64 key = key_in_process(cpu, ruby_state(cpu)->method_hash);
  if (!is_seen(cpu, key)) {
    begin_ruby_function(cpu, cpu_number);
    send_script_function(cpu, cpu_number, key);
  }
  add_script_frame(cpu, key, SCRIPT_SOMEWHERE);
  return GO_ON;
}

GLOBAL int ruby_read_frame(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_BROKEN;
  const struct ruby_config *ruby = ruby_config(cpu);
  struct ruby_state *state = ruby_state(cpu);
  if (state->frame >= state->end)
    return SCRIPT_DONE;
  if (!has_room_for_script_frame(cpu))
    return SCRIPT_TOO_DEEP;
  if (!read_ruby_head(state) ||
      probe_read_user(state->env, sizeof state->env, state->head[RUBY_FRAME_ENV / 8] - RUBY_ENV_FLAGS))
    return SCRIPT_BROKEN;
  state->frame += ruby->frame_bytes;
  u64 flags = state->env[RUBY_ENV_FLAGS / 8];
  u64 magic = flags & RUBY_FRAME_MAGIC;
  if (magic == RUBY_MAGIC_C_METHOD)
    return add_ruby_c_method(cpu, cpu_number);
  // No loop runs these, though some are marked as if one did.
  if (magic == RUBY_MAGIC_DUMMY || magic == RUBY_MAGIC_C_BLOCK ||
      (magic == RUBY_MAGIC_TOP && !state->head[RUBY_FRAME_PC / 8]))
    return GO_ON;

  read_ruby_method(cpu_number);
  u64 key = identify_ruby_code(cpu_number, state->head[RUBY_FRAME_ISEQ / 8]);
  if (!key)
    return SCRIPT_BROKEN;
  add_script_frame(cpu, key, state->head[RUBY_FRAME_PC / 8] / 8);
  if (flags & RUBY_FRAME_FINISH)
    add_script_item(cpu, SCRIPT_LOOP, 0);
  return GO_ON;
}

DEFINE_SCRIPT_READER(ruby_read, ruby_start, ruby_read_frame)
