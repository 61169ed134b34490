// SPDX-License-Identifier: MIT OR GPL-2.0
// What the readers of Ruby, PHP and Perl have in common: the loop over frames, and the sending of functions.
//
// A function is known by a key, which hashes enough of it to tell it from any that comes to be at its address. The
// first use of a key sends the function's texts, so user space never reads a name from memory that has been freed.
#pragma once
#include "../../runtime.h"
#include "../tls/tls.h"
#include "layout.h"

enum {
  // A buffer for the start of one of the interpreter's structures. Its spare word lets field_of() read at any offset.
  SCRIPT_BUFFER_BYTES = 256,
  SCRIPT_BUFFER_WORDS = SCRIPT_BUFFER_BYTES / 8 + 1,
  SCRIPT_MAX_TABLE_BYTES = 16 << 10,
  SCRIPT_STEPS_PER_ROUND = 48,
  SCRIPT_ROUNDS = 48,
  // One frame, what may follow it, and the item that ends the list.
  SCRIPT_ITEMS_PER_STEP = 4,
  // What a language's functions return besides GO_ON, SCRIPT_BROKEN and SCRIPT_TOO_DEEP.
  SCRIPT_DONE = 64,
};

// Where a part of a function lies. A text has 0 `bytes`, and ends with a null byte.
struct script_source {
  u64 address, bytes;
};

// The first member of each language's state.
struct script_state {
  u64 frames;
  // The function that is about to be sent.
  struct script_source parts[SCRIPT_FACTS];
  u64 facts[SCRIPT_FACT_WORDS];
  u64 text[SCRIPT_BUFFER_WORDS], text_bytes;
  // The thread-local variables, and the index of the one that served last time, which is checked before it is used.
  u64 tls[TLS_MAX_WORDS], tls_hint;
};

struct script_message {
  struct script_part part;
  u8 body[SCRIPT_MAX_TABLE_BYTES];
};

INLINE struct script_state *script_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct script_state); }

// The word at `offset` in a buffer. A field may be smaller than a word, so the offset need not be aligned.
INLINE u64 field_of(u64 *buffer, u64 offset) { return *(u64 *)((u8 *)buffer + bounded(offset, SCRIPT_BUFFER_BYTES)); }

INLINE void add_script_item(struct cpu *cpu, u32 kind, u64 value) {
  ADD_ITEM(cpu, struct script_item, .kind = kind, .value = value);
}

INLINE void add_script_frame(struct cpu *cpu, u64 key, u32 position) {
  ADD_ITEM(cpu, struct script_item, .kind = SCRIPT_FRAME, .position = position, .value = key);
  script_state(cpu)->frames++;
}

INLINE int has_room_for_script_frame(struct cpu *cpu) {
  return script_state(cpu)->frames < MAX_FRAMES &&
         has_room_for_items(cpu, SCRIPT_ITEMS_PER_STEP * sizeof(struct script_item));
}

// ---- Functions ----

// A hash of the text at `address`. The address stands in for what lies beyond the buffer, or cannot be read.
GLOBAL u64 hash_script_text(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !address)
    return 0;
  struct script_state *state = script_state(cpu);
  long bytes = probe_read_user_str(state->text, SCRIPT_BUFFER_BYTES, address);
  if (bytes <= 0)
    return address;
  // Whole words are hashed, so what follows the text is cleared.
  *(u64 *)((u8 *)state->text + bounded(bytes - 1, SCRIPT_BUFFER_BYTES)) = 0;
  state->text_bytes = bytes - 1;
  u64 hash = mix(1, bytes / SCRIPT_BUFFER_BYTES * address);
  for (u64 i = 0; i < SCRIPT_BUFFER_BYTES / 8 && 8 * i < READ_ONCE(state->text_bytes); i++)
    hash = mix(hash, state->text[i]);
  return hash;
}

// Forgets the parts and the facts of the function that was sent last.
INLINE struct script_state *begin_script_function(struct cpu *cpu) {
  struct script_state *state = script_state(cpu);
  __builtin_memset(state->parts, 0, sizeof state->parts);
  __builtin_memset(state->facts, 0, sizeof state->facts);
  return state;
}

// False if the ring had no room.
GLOBAL int send_script_part(u32 cpu_number, u64 key, u32 which) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || which >= SCRIPT_FACTS)
    return 0;
  struct script_source *source = &script_state(cpu)->parts[bounded(which, 8)];
  u64 address = source->address, bytes = source->bytes;
  if (!address)
    return 1;
  struct script_message *message = RUNTIME_MESSAGE(cpu, struct script_message);
  message->part = (struct script_part){.key = key, .which = which};
  long copied = -1;
  if (!bytes)
    copied = probe_read_user_str(message->body, SCRIPT_MAX_TEXT_BYTES, address) - 1;
  else if (bytes < SCRIPT_MAX_TABLE_BYTES &&
           !probe_read_user(message->body, bounded(bytes, SCRIPT_MAX_TABLE_BYTES), address))
    copied = bytes;
  // A forked child may not yet have touched a page that it shares, and we cannot wait for one here.
  if (copied < 0) {
    message->part.unread_at = address;
    message->part.unread_bytes = bytes;
    cpu->news = NEWS_OF_THIS_SAMPLE;
    copied = 0;
  }
  return send_message(cpu, sizeof message->part + bounded(copied, SCRIPT_MAX_TABLE_BYTES));
}

// Sends the function whose parts and facts are in the state.
INLINE int send_script_function(struct cpu *cpu, u32 cpu_number, u64 key) {
  if (ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.copy_limit)
    return 0;
  struct script_state *state = script_state(cpu);
  for (u64 which = 0; which < SCRIPT_FACTS; which++)
    if (!send_script_part(cpu_number, key, which))
      return 0;
  struct script_message *message = RUNTIME_MESSAGE(cpu, struct script_message);
  message->part = (struct script_part){.key = key, .which = SCRIPT_FACTS};
  for (u64 i = 0; i < SCRIPT_FACT_WORDS; i++)
    ((u64 *)message->body)[i] = state->facts[i];
  if (!send_message(cpu, sizeof message->part + sizeof state->facts))
    return 0;
  mark_seen(cpu, key);
  // Facts tell user space what to read, which it can do only while the process is there.
  if (state->facts[0])
    cpu->news = NEWS_OF_THIS_SAMPLE;
  return 0;
}

// ---- Thread-local variables ----

// Defines `name(cpu_number, variables, words)`, which gives the first of the thread-local variables for which the
// global function `is_wanted(cpu_number, value)` holds, or 0. A stripped file does not say which variable is which.
#define DEFINE_TLS_SEARCH(name, is_wanted)                                                                             \
  GLOBAL u64 name(u32 cpu_number, u64 variables, u64 words) {                                                          \
    struct cpu *cpu = element(&cpus, cpu_number);                                                                      \
    if (!cpu)                                                                                                          \
      return 0;                                                                                                        \
    struct script_state *state = script_state(cpu);                                                                    \
    __builtin_memset(state->tls, 0, sizeof state->tls);                                                                \
    if (probe_read_user(state->tls, 8 * (bounded(words - 1, TLS_MAX_WORDS) + 1), variables))                           \
      return 0;                                                                                                        \
    u64 value = state->tls[bounded(state->tls_hint, TLS_MAX_WORDS)];                                                   \
    if (is_wanted(cpu_number, value))                                                                                  \
      return value;                                                                                                    \
    for (u64 i = 0; i < TLS_MAX_WORDS; i++) {                                                                          \
      state->tls_hint = i;                                                                                             \
      if (is_wanted(cpu_number, state->tls[i]))                                                                        \
        return state->tls[i];                                                                                          \
    }                                                                                                                  \
    return 0;                                                                                                          \
  }

// ---- The runtime's `read` ----

// Defines `name(cpu, cpu_number)`, the runtime's `read`. It calls the global function `start(cpu_number)`, and then
// `step(cpu_number)`, which reads one frame, for as long as they return GO_ON. `step` may nest three more calls.
#define DEFINE_SCRIPT_READER(name, start, step)                                                                        \
  GLOBAL int name##_some(u32 cpu_number) {                                                                             \
    int outcome = GO_ON;                                                                                               \
    for (u64 i = 0; i < SCRIPT_STEPS_PER_ROUND && outcome == GO_ON; i++)                                               \
      outcome = step(cpu_number);                                                                                      \
    return outcome;                                                                                                    \
  }                                                                                                                    \
  INLINE int name##_all(u32 cpu_number) {                                                                              \
    int outcome = start(cpu_number);                                                                                   \
    for (u64 i = 0; i < SCRIPT_ROUNDS && outcome == GO_ON; i++)                                                        \
      outcome = name##_some(cpu_number);                                                                               \
    return outcome;                                                                                                    \
  }                                                                                                                    \
  INLINE void name(struct cpu *cpu, u32 cpu_number) {                                                                  \
    script_state(cpu)->frames = 0;                                                                                     \
    int outcome = name##_all(cpu_number);                                                                              \
    if (outcome != SCRIPT_DONE)                                                                                        \
      add_script_item(cpu, outcome == GO_ON ? SCRIPT_TOO_DEEP : outcome, 0);                                           \
  }
