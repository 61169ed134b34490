// SPDX-License-Identifier: MIT OR GPL-2.0
// Perl. This follows the calls on the interpreter's stacks of contexts, as `caller` does. A frame's position is its
// line. crates/runtimes/src/perl/stopped.rs is the twin of this file, for a thread that is waiting.
#pragma once
#include "../script/script.h"
#include "layout.h"

struct perl_state {
  struct script_state script;
  // The current stack of contexts, and the index in it of the next call to read.
  u64 stack[SCRIPT_BUFFER_WORDS];
  long call;
  // Where the next frame is: its statement, an op in that, and PERL_OP_FOLLOWS or 0.
  u64 statement, op, op_flags;
  // Whether the last item is a loop's, and is from the current stack.
  u64 follows_loop;
  u64 context[SCRIPT_BUFFER_WORDS], cop[SCRIPT_BUFFER_WORDS], sub[SCRIPT_BUFFER_WORDS];
};

INLINE const struct perl_config *perl_config(struct cpu *cpu) { return RUNTIME_CONFIG(cpu, struct perl_config); }
INLINE struct perl_state *perl_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct perl_state); }

// The anchor shows whether the one that this gives is the thread's own.
GLOBAL u64 find_perl_interpreter(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct perl_config *perl = perl_config(cpu);
  if (!perl->first_interpreter)
    return 0;
  u64 own = 0;
  if (perl->tls.way != TLS_NONE) {
    own = peek(thread_variables(&perl->tls) + perl->own_interpreter);
  } else if (perl->key_values) {
    u32 key = peek(perl->thread_key);
    own = key < PERL_KEYS_IN_BLOCK ? peek(thread_pointer(current_task()) + perl->key_values + 16 * key + 8) : 0;
  }
  return own ? own : peek(perl->first_interpreter);
}

INLINE int enter_perl_stack(struct perl_state *state, u64 stack) {
  if (probe_read_user(state->stack, PERL_STACK_TYPE + 4, stack))
    return SCRIPT_BROKEN;
  state->call = (s32)field_of(state->stack, PERL_STACK_TOP_CALL);
  state->follows_loop = 0;
  return GO_ON;
}

INLINE int read_perl_context(struct perl_state *state, long index) {
  u64 context = field_of(state->stack, PERL_STACK_CONTEXTS) + index * PERL_CONTEXT_BYTES;
  return !probe_read_user(state->context, PERL_CONTEXT_BYTES, context);
}

GLOBAL int perl_start(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_DONE;
  const struct perl_config *perl = perl_config(cpu);
  struct perl_state *state = perl_state(cpu);
  u64 interpreter = find_perl_interpreter(cpu_number);
  if (enter_perl_stack(state, peek(interpreter + perl->stack)) != GO_ON)
    return SCRIPT_DONE;
  add_script_item(cpu, SCRIPT_ANCHOR, peek(interpreter + perl->jump_buffer));
  state->statement = peek(interpreter + perl->statement);
  state->op = peek(interpreter + perl->op);
  state->op_flags = 0;
  // A sub that returns leaves the list of calls a moment before its caller's statement is the current one again.
  long top = (s32)field_of(state->stack, PERL_STACK_TOP);
  if (top > state->call && read_perl_context(state, top) && (state->context[0] & PERL_CONTEXT_TYPE) == PERL_IN_SUB &&
      (peek(state->op + PERL_OP_TYPE) & PERL_OP_TYPE_BITS) != perl->call_op)
    state->statement = field_of(state->context, PERL_CONTEXT_STATEMENT);
  return GO_ON;
}

INLINE u64 perl_key_text(u64 key) { return key ? key + PERL_KEY_TEXT : 0; }

INLINE u64 perl_glob_name(u64 glob) { return perl_key_text(peek(peek(glob) + PERL_GLOB_NAME)); }

GLOBAL u64 perl_package_name(u32 cpu_number, u64 package) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !(peek(package + PERL_VALUE_FLAGS) & PERL_HASH_HAS_EXTRA))
    return 0;
  u64 extra = peek(package) + PERL_HASH_EXTRA;
  // Before 5.36 it follows the buckets.
  if (!perl_config(cpu)->has_extra_in_body)
    extra = peek(package + PERL_VALUE_ARRAY) + 8 * (peek(peek(package) + PERL_HASH_MAX) + 1);
  u64 name = peek(extra);
  return perl_key_text((u32)peek(extra + PERL_EXTRA_NAME_COUNT) ? peek(name) : name);
}

// Sends the function of the frame whose statement and sub are in the state.
GLOBAL int send_perl_function(u32 cpu_number, u64 key, u64 owner) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct perl_state *state = perl_state(cpu);
  struct script_state *script = begin_script_function(cpu);
  script->facts[PERL_FACT_STATEMENT] = state->statement;
  script->facts[PERL_FACT_SEQUENCE] = (u32)field_of(state->cop, PERL_STATEMENT_SEQUENCE);
  script->facts[PERL_FACT_OP] = state->op;
  script->facts[PERL_FACT_FLAGS] = state->op_flags | owner;
  u64 file = field_of(state->cop, PERL_STATEMENT_FILE);
  if (file && perl_config(cpu)->has_file_globs)
    file = perl_glob_name(file) + PERL_FILE_PREFIX_BYTES;
  script->parts[SCRIPT_FILE].address = file;
  if (owner == PERL_OF_SUB) {
    u64 name = field_of(state->sub, PERL_SUB_NAME);
    u32 flags = field_of(state->sub, PERL_SUB_FLAGS);
    u64 package = flags & PERL_SUB_IS_LEXICAL ? 0 : field_of(state->sub, PERL_SUB_PACKAGE);
    if (!(flags & PERL_SUB_IS_NAMED))
      package = peek(peek(name) + PERL_GLOB_PACKAGE);
    script->parts[SCRIPT_NAME].address = flags & PERL_SUB_IS_NAMED ? perl_key_text(name) : perl_glob_name(name);
    script->parts[SCRIPT_OWNER].address = perl_package_name(cpu_number, package);
  }
  return send_script_function(cpu, cpu_number, key);
}

// Adds the frame that is at the state's statement. `sub` is its CV if `owner` is PERL_OF_SUB.
GLOBAL int add_perl_frame(u32 cpu_number, u64 owner, u64 sub) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_BROKEN;
  struct perl_state *state = perl_state(cpu);
  if (probe_read_user(state->cop, PERL_STATEMENT_SEQUENCE + 4, state->statement))
    return SCRIPT_BROKEN;
  // The compiler numbers its blocks in sequence, so a later statement at this address has another number. But one
  // statement, which leads to no op, stands for whichever file is being compiled.
  u64 key = key_in_process(cpu, state->statement);
  u64 file = field_of(state->cop, PERL_STATEMENT_FILE);
  u32 sequence = field_of(state->cop, PERL_STATEMENT_SEQUENCE);
  if (!state->cop[0] && !state->cop[1])
    file = hash_script_text(cpu_number, perl_config(cpu)->has_file_globs ? perl_glob_name(file) : file);
  key = mix(mix(mix(mix(key, sequence), file), state->op), state->op_flags | owner);
  if (owner == PERL_OF_SUB) {
    if (probe_read_user(state->sub, PERL_SUB_FLAGS + 4, peek(sub)))
      return SCRIPT_BROKEN;
    // The closures of one sub share these.
    key = mix(mix(key, field_of(state->sub, PERL_SUB_ROOT)), field_of(state->sub, PERL_SUB_NAME));
    key = mix(key, (u32)field_of(state->sub, PERL_SUB_SEQUENCE));
  }
  if (!is_seen(cpu, key))
    send_perl_function(cpu_number, key, owner);
  add_script_frame(cpu, key, field_of(state->cop, PERL_STATEMENT_LINE));
  return GO_ON;
}

INLINE int leave_perl_stack(struct cpu *cpu, u32 cpu_number) {
  struct perl_state *state = perl_state(cpu);
  // A sort block has a loop, but is no call. A sub that it ends with has no op to return to, and has said so already.
  if ((s32)field_of(state->stack, PERL_STACK_TYPE) == PERL_STACK_OF_SORT &&
      (s32)field_of(state->stack, PERL_STACK_TOP) >= 0 && !state->follows_loop)
    add_script_item(cpu, SCRIPT_LOOP, 0);
  u64 previous = field_of(state->stack, PERL_STACK_PREVIOUS);
  if (previous)
    return enter_perl_stack(state, previous);
  return add_perl_frame(cpu_number, PERL_OF_PROGRAM, 0) == GO_ON ? SCRIPT_DONE : SCRIPT_BROKEN;
}

GLOBAL int perl_read_call(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return SCRIPT_BROKEN;
  struct perl_state *state = perl_state(cpu);
  if (!has_room_for_script_frame(cpu))
    return SCRIPT_TOO_DEEP;
  if (state->call < 0)
    return leave_perl_stack(cpu, cpu_number);
  if (!read_perl_context(state, state->call))
    return SCRIPT_BROKEN;
  u8 type = state->context[0];
  u64 caller = field_of(state->context, PERL_CONTEXT_STATEMENT);
  u64 sub = field_of(state->context, PERL_CONTEXT_SUB);
  int is_eval = (type & PERL_CONTEXT_TYPE) == PERL_IN_EVAL;
  // Until its first statement, a sub is at its caller's. Only one that has called itself can be there later.
  int has_begun =
      state->statement != caller || state->script.frames || (u32)field_of(state->context, PERL_CONTEXT_DEPTH);
  int outcome = GO_ON;
  if (is_eval)
    outcome = add_perl_frame(cpu_number, PERL_OF_EVAL, 0);
  else if (sub && has_begun && !(type & PERL_SUB_OF_PATTERN))
    outcome = add_perl_frame(cpu_number, PERL_OF_SUB, sub);

  state->statement = caller;
  state->op = field_of(state->context, PERL_CONTEXT_RETURN);
  state->op_flags = PERL_OP_FOLLOWS;
  state->call = (s32)field_of(state->context, PERL_CONTEXT_OUTER_CALL);
  // A call from C has no op to return to. If C wraps that in an eval block, the two have one loop.
  // So have a pattern's code and a sub that it ends with.
  int shares_loop = is_eval ? type & PERL_EVAL_OF_BLOCK : type & PERL_SUB_IN_MATCH && state->follows_loop;
  state->follows_loop = !state->op && !shares_loop;
  if (state->follows_loop)
    add_script_item(cpu, SCRIPT_LOOP, 0);
  return outcome;
}

DEFINE_SCRIPT_READER(perl_read, perl_start, perl_read_call)
