// SPDX-License-Identifier: MIT OR GPL-2.0
// What a language runtime's file under runtimes/ is given, and what it must define. The other half of the runtime
// implements the trait `Runtime` of crates/runtimes, and publishes the request without which nothing here is called.
//
// A runtime defines two functions, and names them in runtimes/list.h:
//
//   int step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule)
//     Is called during the walk, when the last frame has no rule and its `address` is in the code that the request
//     names. It returns one of the STEP_* values, and may add items. `Runtime::step` is its twin, and must give the
//     same rule. If the walk then fails, the user walker repeats it from the leaf.
//
//   void read(struct cpu *cpu, u32 cpu_number)
//     Is called after the walk, whether that has ended or is being handed off. What it passes to ADD_ITEM comes back to
//     the runtime in user space, with the sample.
//
// Linux 5.10 allows calls 8 deep. The walker has used 5 of those when it calls `step`, and 3 when it calls `read`.
#pragma once
#include "generated.h"
#include "lessons.h"
#include "part.h"
#include "seen.h"
#include "window.h"

enum {
  // The runtime has no rule of its own for the frame. This answer is cached until the process's mappings change, so it
  // must hold for any code that may come to be at the address.
  STEP_BY_FRAME_POINTER,
  // The runtime has filled in `rule`. It is asked again each time.
  STEP_BY_RULE,
  // The same, but the rule is cached until the runtime changes its request's `code_epoch`. It must add no item that
  // later samples need.
  STEP_BY_LASTING_RULE,
  // The walk is handed off, and the runtime's twin is asked.
  STEP_IN_USER_SPACE,
};

// The `step` of a runtime whose request names no code. It is never called.
INLINE int no_step(struct cpu *cpu, u32 cpu_number, u64 address, struct rule *rule) { return STEP_BY_FRAME_POINTER; }

INLINE struct runtime_request *current_request(struct cpu *cpu) {
  return &cpu->runtimes.requests[bounded(cpu->runtimes.current, MAX_RUNTIMES_PER_PROCESS)];
}

// A pointer to the `type` that lies in the array `place`, which must be large enough for it.
#define STORED_IN(place, type)                                                                                         \
  ({                                                                                                                   \
    _Static_assert(sizeof(type) <= sizeof(place), #type " is too large");                                              \
    (type *)(place);                                                                                                   \
  })

// The structure that the runtime has published for this process.
#define RUNTIME_CONFIG(cpu, type) STORED_IN(current_request(cpu)->config, const type)

// Memory for the runtime's variables. It starts with whatever the last runtime to run on this CPU has left there.
#define RUNTIME_STATE(cpu, type) STORED_IN((cpu)->runtimes.state, type)

// A key for seen.h that no other process's `word` has. It changes whenever the request is published again.
INLINE u64 key_in_process(struct cpu *cpu, u64 word) { return mix(cpu->runtimes.salt, word); }

// ---- The walk's frames ----

INLINE u64 frame_address(struct cpu *cpu, u64 index) { return lookup_address(cpu->frames[bounded(index, MAX_FRAMES)]); }

// Known only with `cpu->keeps_pointers`. Without that, the walk was handed off before its first step.
INLINE u64 frame_stack_pointer(struct cpu *cpu, u64 index) {
  return cpu->runtimes.stack_pointers[bounded(index, MAX_FRAMES)];
}

// What the frame pointer was in a frame that was stepped by it. Its caller's stack pointer is just above the saved
// frame pointer and the return address.
INLINE u64 frame_pointer_of(struct cpu *cpu, u64 index) { return frame_stack_pointer(cpu, index + 1) - 16; }

// A word of the stack, or 0 if it cannot be read.
INLINE u64 stack_word(struct cpu *cpu, u64 address) {
  u64 index = window_index(cpu, address);
  return index < READ_ONCE(cpu->window_words) ? window_word(cpu, index) : peek(address);
}

enum { FRAMES_PER_GROUP = 32 };

// Defines `name(cpu_number)`, which calls the global function `visit(cpu_number, index)` for each frame, leaf first,
// until that returns false. It takes two short loops, because the verifier follows every round of a loop.
#define DEFINE_LOOP_OVER_FRAMES(name, visit)                                                                           \
  GLOBAL int name##_in_group(u32 cpu_number, u32 first) {                                                              \
    for (u64 i = 0; i < FRAMES_PER_GROUP; i++)                                                                         \
      if (!visit(cpu_number, first + i))                                                                               \
        return 0;                                                                                                      \
    return 1;                                                                                                          \
  }                                                                                                                    \
  INLINE void name(u32 cpu_number) {                                                                                   \
    for (u64 first = 0; first < MAX_FRAMES; first += FRAMES_PER_GROUP)                                                 \
      if (!name##_in_group(cpu_number, first))                                                                         \
        break;                                                                                                         \
  }

// ---- Items: what a runtime reads for one sample ----

// Whether so many more bytes of items fit. If a sample's items overflow, none of them is sent.
INLINE int has_room_for_items(struct cpu *cpu, u64 bytes) {
  return cpu->runtimes.item_words + bytes / 8 <= MAX_ITEM_WORDS;
}

INLINE void *reserve_item(struct cpu *cpu, u64 bytes) {
  u64 used = READ_ONCE(cpu->runtimes.item_words);
  cpu->runtimes.item_words = used + bytes / 8;
  return &cpu->runtimes.items[bounded(used, MAX_ITEM_WORDS)];
}

// Appends a structure of the runtime's own `type`, with the given initialisers.
#define ADD_ITEM(cpu, type, ...)                                                                                       \
  do {                                                                                                                 \
    _Static_assert(sizeof(type) % 8 == 0 && sizeof(type) <= MAX_ITEM_BYTES, #type " cannot be an item");               \
    type item_ = {__VA_ARGS__};                                                                                        \
    *(type *)reserve_item(cpu, sizeof(type)) = item_;                                                                  \
  } while (0)

// Appends `bytes` of the process's memory, up to a whole word. False if they are too many, or cannot be read.
INLINE int add_user_bytes(struct cpu *cpu, u64 address, u64 bytes) {
  u64 whole_words = (bytes + 7) & -8;
  if (bytes >= MAX_USER_BYTES || !has_room_for_items(cpu, whole_words) ||
      probe_read_user(reserve_item(cpu, 0), bounded(bytes, MAX_USER_BYTES), address))
    return 0;
  reserve_item(cpu, whole_words);
  return 1;
}

// ---- Messages: what a runtime sends once, for the items of many samples to refer to ----

// Where the runtime puts a message together.
#define RUNTIME_MESSAGE(cpu, type) STORED_IN((cpu)->runtimes.message, type)

// Sends the first `bytes` of the message. False if the ring had no room.
INLINE int send_message(struct cpu *cpu, u64 bytes) {
  struct runtimes *runtimes = &cpu->runtimes;
  runtimes->message_tag = (struct runtime_tag){.runtime = current_request(cpu)->runtime, .bytes = bytes};
  return send_part(cpu, &runtimes->message_part, RECORD_RUNTIME_MESSAGE, sizeof runtimes->message_tag + bytes);
}
