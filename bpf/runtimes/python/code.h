// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells CPython's code objects apart, and sends their names.
//
// A code object is known by a key, which is a hash of the object as it is at this moment. The first use of a key sends
// the object's texts. So user space never reads a name from memory that may have been freed since the sample.
#pragma once
#include "state.h"

enum {
  // The words from co_firstlineno to the table of lines. None of them changes while the object lives.
  CODE_WORDS_HASHED = 12,
  TEXT_HEAD_BYTES = 64,
  // The size of an empty bytes object, rounded up to what its allocator gives.
  SHORTEST_TEXT = 40,
  TEXT_PEEK_BYTES = 128,
  TEXT_WORDS_HASHED = 10,
};

struct python_message {
  struct python_text text;
  u8 body[PYTHON_MAX_TEXT_BYTES];
};

// Finds the characters of the string or bytes object whose head is in `scratch`. A string that is not compact keeps
// them elsewhere, and counts as empty.
INLINE void measure_text(const struct python_config *python, struct python_state *state, u32 which) {
  u64 start = python->bytes_data;
  u64 width = 1;
  if (which != PYTHON_TEXT_LINES) {
    u64 bits = word_in(state->scratch, python->string_state) >> bounded(python->string_kind_bit, 64);
    width = bits & PYTHON_STRING_COMPACT ? bits & PYTHON_STRING_KIND : 0;
    start = bits & PYTHON_STRING_ASCII ? python->string_ascii_data : python->string_other_data;
  }
  state->text_start = start;
  state->text_bytes = word_in(state->scratch, python->text_length) * width;
  state->text_width = width;
}

// Adds a text's length and its last bytes to `key`. Zero if it cannot be read.
GLOBAL u64 hash_text(u32 cpu_number, u64 key, u64 object, u32 which) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct python_state *state = python_state(cpu);
  // Most texts end within one read, which stays in the object's page.
  u64 read = object % CHUNK > CHUNK - TEXT_PEEK_BYTES ? SHORTEST_TEXT : TEXT_PEEK_BYTES;
  if (probe_read_user(state->scratch, read, object))
    return 0;
  measure_text(python_config(cpu), state, which);
  u64 length = READ_ONCE(state->text_bytes);
  u64 start = READ_ONCE(state->text_start);
  u64 bytes = length < TEXT_WORDS_HASHED * 8 ? length : TEXT_WORDS_HASHED * 8;
  if (start + length > read) {
    if (probe_read_user(state->scratch, bounded(bytes, TEXT_PEEK_BYTES), object + start + length - bytes))
      return 0;
    start = 0;
  }
  // The verifier does not track these two through memory, so its paths so far merge before the loop.
  state->text_start = start;
  state->text_bytes = bytes;
  asm volatile("" ::: "memory");
  start = READ_ONCE(state->text_start);
  bytes = READ_ONCE(state->text_bytes);

  // Whole words are hashed, so what follows the text is cleared.
  *(u64 *)((u8 *)state->scratch + bounded(start + bytes, BUFFER_BYTES)) = 0;
  key = mix(key, length);
  for (u64 at = 0; at < TEXT_WORDS_HASHED * 8 && at < READ_ONCE(state->text_bytes); at += 8)
    key = mix(key, word_in(state->scratch, start + at));
  return key;
}

// Sends one text of the code object in `state->code`. False if it cannot be read, or the ring is nearly full.
GLOBAL int send_text(u32 cpu_number, u64 key, u64 object, u32 which) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  struct python_state *state = python_state(cpu);
  // Only the head is read, because a short text may end with its page.
  u64 head = bounded(which == PYTHON_TEXT_LINES ? python->bytes_data : python->string_ascii_data, TEXT_HEAD_BYTES);
  if (probe_read_user(state->scratch, head, object) || ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.copy_limit)
    return 0;
  measure_text(python, state, which);
  u64 bytes = READ_ONCE(state->text_bytes);
  bytes = bounded(bytes < PYTHON_MAX_TEXT_BYTES ? bytes : PYTHON_MAX_TEXT_BYTES - 1, PYTHON_MAX_TEXT_BYTES);

  struct python_message *message = RUNTIME_MESSAGE(cpu, struct python_message);
  message->text.key = key;
  message->text.first_line = word_in(state->code, python->code_first_line);
  message->text.which = which;
  message->text.width = state->text_width;
  if (probe_read_user(message->body, bytes, object + READ_ONCE(state->text_start)))
    return 0;
  return send_message(cpu, sizeof message->text + bytes);
}

// The key of the code object at `address`, or 0 if there is no code object.
GLOBAL u64 identify_code(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct python_config *python = python_config(cpu);
  struct python_state *state = python_state(cpu);
  if (probe_read_user(state->code, bounded(python->code_lines + 8, BUFFER_BYTES), address) ||
      word_in(state->code, python->object_type) != python->code_type)
    return 0;
  u64 key = key_in_process(cpu, address);
  u64 at = python->code_first_line & -8;
  for (u64 i = 0; i < CODE_WORDS_HASHED && at <= READ_ONCE(python->code_lines); i++) {
    key = mix(key, word_in(state->code, at));
    at += 8;
  }

  u64 name = word_in(state->code, python->code_name);
  u64 file = word_in(state->code, python->code_file);
  u64 lines = word_in(state->code, python->code_lines);
  // Before 3.12 those words include no co_version, so an earlier object may have had the very same ones. The texts
  // themselves must then tell the two apart.
  if (!python->has_code_versions) {
    if (file != state->last_file) {
      state->last_file = file;
      state->last_file_hash = hash_text(cpu_number, 1, file, PYTHON_TEXT_FILE);
    }
    key = hash_text(cpu_number, mix(key, state->last_file_hash), name, PYTHON_TEXT_NAME);
    if (key)
      key = hash_text(cpu_number, key, lines, PYTHON_TEXT_LINES);
  }
  if (!key || is_seen(cpu, key))
    return key;
  if (send_text(cpu_number, key, name, PYTHON_TEXT_NAME) && send_text(cpu_number, key, file, PYTHON_TEXT_FILE) &&
      send_text(cpu_number, key, lines, PYTHON_TEXT_LINES))
    mark_seen(cpu, key);
  return key;
}
