// SPDX-License-Identifier: MIT OR GPL-2.0
// The maps, and the state of the walk that each CPU is on.
#pragma once
#ifdef ARCH_aarch64
#include "aarch64.h"
#else
#include "x86_64.h"
#endif
#include "ring.h"

const volatile struct settings settings;

#define INTERRUPTED (1ull << 63)
#define BIT(number) (1u << (number))
#define ALL_KNOWN (~0u >> (32 - REGISTER_COUNT))

enum { CACHE_SETS = 1024, CACHE_WAYS = 8, WINDOW_WORDS = 2048 };

// A rule of the commonest shape: the CFA is sp or fp plus whole words, and the registers are saved at whole words below
// it.
struct simple_rule {
  struct shape shape;
  // How many bytes of code it holds for.
  u16 code_bytes;
  // The KNOWS_* bits that the step keeps, the SETS_* bits, and the CACHED_* bits.
  u8 flags;
  // The code has no rule, and this is that of the frame pointer.
  u8 is_assumed;
} __attribute__((aligned(8)));
enum { KNOWS_FP = 1, KNOWS_EXTRA = 2, KNOWS_OTHERS = 4, CACHED_FROM_FP = 8, CACHED_FROM_LINK = 64, CACHED_ROOT = 128 };
enum { SETS_FP = KNOWS_FP << 4, SETS_EXTRA = KNOWS_EXTRA << 4 };

// The rule of the code that starts at `key`.
struct cached {
  u64 key;
  struct simple_rule rule;
};

// How many of a walk's last steps are logged, and so how many frames one sample can add to the last stack.
enum { LOGGED_STEPS = 64 };

// A step of the fast path: its rule, and the caller's registers.
struct logged_step {
  struct simple_rule rule;
  u64 sp, fp;
};

// A frame of the last stack, with its registers and the words of the stack that led to it.
struct old_frame {
  u64 frame, sp, fp;
  // The return address ends this many words below `sp`. The frame pointer is `fp_slot` words below that end, or 0 if it
  // need not be checked.
  u16 gap_words, fp_slot;
  // A step from this frame's callee, or from any frame further out, uses the frame pointer that the callee has.
  u32 callee_needs_fp;
};

enum { RUNTIME_STATE_WORDS = 640, MAX_ITEM_WORDS = 4096, MAX_ITEM_BYTES = 64, MAX_MESSAGE_BYTES = 17 << 10 };

// What the walker keeps for the language runtimes of the sampled process. A walk of native code touches none of it.
struct runtimes {
  // How many of `requests` are filled in, and which of them is being served.
  u32 count, current;
  // The requests were published for this very process, and not for its parent.
  u16 has_own_requests;
  // One of them names code to step.
  u16 steps_code;
  // See `struct request`.
  u32 lessons;
  // Differs from one process to the next, and from one publication of its requests to the next.
  u64 salt;
  // How many words of `items` are in use.
  u64 item_words;
  struct runtime_request requests[MAX_RUNTIMES_PER_PROCESS];
  // The runtime that is being served may use this as it likes.
  u64 state[RUNTIME_STATE_WORDS];
  // The rest is three records, each of which is put together here before it is sent.
  struct part items_part;
  u64 items[MAX_ITEM_WORDS + MAX_ITEM_BYTES / 8];
  struct part pointers_part;
  u64 stack_pointers[MAX_FRAMES];
  struct part message_part;
  struct runtime_tag message_tag;
  u64 message[MAX_MESSAGE_BYTES / 8];
};

enum { SEEN_PAIRS = 2048 };

// A register of the fast path. Each step stores a word at the index 1 if the frame has saved the register, and else at
// the index 0, where it is ignored. That spares the step a branch.
struct recovered {
  u64 words[2];
};
enum { REGISTER_VALUE = 1 };

enum { PACED_THREADS = 256 };

// How many context switches there have been in the current window of time, and in the one before.
struct pace {
  u32 window, count, before;
};

// The state of one CPU's walk. It is ordered so that a short walk touches few cache lines and pages.
struct cpu {
  struct counters counters;
  // How much this CPU has written to the ring since it last looked how full that is.
  u32 unchecked_bytes;
  // A bit for each of `registers` that holds in the last frame.
  u32 known;
  // The window holds the stack from here, which is a multiple of 8.
  u64 window_start;
  u32 window_words;
  // The position of the process's mappings in the arena.
  u32 mappings;
  u32 mapping_count;
  // The index of the first frame from which on the fast path has found them all on the stack.
  u32 first_checkable;
  // The stack pointer of the last root reached. Nothing above it is worth reading.
  u64 root;
  // That of the last walk's leaf.
  u64 last_leaf;
  // The first thing that has gone wrong in the current step, as a CUT_* value.
  u16 failure;
  // The process has a runtime with frames of its own, so each frame's stack pointer is kept for them.
  u16 keeps_pointers;
  // A record that belongs to this sample has been sent to the ring.
  u8 has_part;
  // This sample is to wake user space.
  u8 is_urgent;
  // A record that belongs to this sample could not be sent.
  u8 lacks_part;
  // One of the NEWS_* values of seen.h.
  u8 news;
  u64 registers[REGISTER_COUNT];
  // The fast path's copies of the frame pointer and the extra register.
  struct recovered fp, extra;
  // The KNOWS_* bits: which registers hold in the fast path's last frame.
  u64 knows;
  // The rule of the fast path's last frame.
  struct simple_rule found;
  // The generation that the next three fields and `old_frames` hold for.
  u64 generation;
  // The mapping of the last frame that was looked up, its length, and the bits of an offset in it that go into a key.
  struct mapping mapping;
  u64 mapping_bytes, key_mask;
  // How many of `old_frames` are filled in, and how many of those the current stack still bears out.
  u16 old_frame_count, unchanged_frames;
  // This many of them are also the outermost frames of the last whole stack in the CPU's queue, so user space has them.
  // Only a sample that goes to the queue raises it.
  u16 agreed_frames;
  // The stack pointer of the innermost of those that are unchanged; all ones if none is.
  u64 join_sp;
  // Where this CPU writes in its queue, and where user space had read to when it last looked.
  u64 queue_head, queue_tail;
  // The tail at which user space was last woken to read the queue, plus 1.
  u64 woken_at;
  // When user space was last woken for news.
  u64 told_at;
  // The rule that step() is working on, and the addresses that it holds for.
  struct rule rule __attribute__((aligned(8)));
  u64 rule_start, rule_end;
  // How far a hand-off has come.
  u64 copied_to;
  u64 chunks_sent;
  // The last process whose hand-offs have waited for the end of a rest, and how many have.
  u32 waiting_pid, waiting_hand_offs;
  // By the index of the frame that it found, modulo the length.
  struct logged_step steps[LOGGED_STEPS];
  struct sample sample;
  u64 frames[MAX_FRAMES + MAX_KERNEL_FRAMES];
  // The last stack that reached its root, or its outer part. The root is first.
  struct old_frame old_frames[MAX_FRAMES];
  u64 window[WINDOW_WORDS] __attribute__((aligned(64)));
  struct cached cache[CACHE_SETS][CACHE_WAYS];
  // These three are only temporaries, but would not fit the 512 bytes of a BPF program's stack.
  struct registers saved_registers;
  struct signal_registers signal_registers;
  struct hand_off hand_off;
  struct part leaf_part;
  struct leaf leaf;
  // The set of seen.h.
  u64 seen[SEEN_PAIRS][2];
  struct runtimes runtimes;
  struct pace pace, thread_paces[PACED_THREADS];
  // How many runs of a probe's program want this state, and each event's calls since its last sample.
  u64 claims, calls[MAX_EVENTS];
  // The probe is of a function's return, so the first frame is at a return address.
  u64 has_just_returned;
} __attribute__((aligned(CHUNK)));

#define SHARED_ARRAY(size, count)                                                                                      \
  struct {                                                                                                             \
    MAP_NUMBER(type, MAP_ARRAY);                                                                                       \
    MAP_NUMBER(map_flags, MAP_MMAPABLE);                                                                               \
    MAP_NUMBER(key_size, 4);                                                                                           \
    MAP_NUMBER(value_size, size);                                                                                      \
    MAP_NUMBER(max_entries, count);                                                                                    \
  }

// This is a plain array that is indexed by CPU number, because the values of a per-CPU array cannot exceed 32 KiB. It
// needs no lock, because perf never runs two of these programs at once on one CPU.
SHARED_ARRAY(sizeof(struct cpu), 1) cpus SECTION(".maps");

SHARED_ARRAY(sizeof(struct queue), 1) queues SECTION(".maps");

// Nonzero while user space is resting: see wakeup.h.
SHARED_ARRAY(sizeof(u64), 1) resting SECTION(".maps");

SHARED_ARRAY(sizeof(struct bucket), BUCKETS) processes SECTION(".maps");

SHARED_ARRAY(sizeof(struct stopped), 1) stopped SECTION(".maps");

SHARED_ARRAY(sizeof(u64), 1) targets SECTION(".maps");

struct {
  MAP_NUMBER(type, MAP_ARRAY_OF_MAPS);
  MAP_NUMBER(key_size, 4);
  MAP_NUMBER(value_size, 4);
  MAP_NUMBER(max_entries, MAX_SLABS);
  SHARED_ARRAY((1 << SLAB_BITS) + SLAB_SLACK, 1) * values[];
} arena SECTION(".maps");

struct {
  MAP_NUMBER(type, MAP_RING);
  MAP_NUMBER(max_entries, CHUNK);
} ring SECTION(".maps");

// A global function is given the CPU's number and looks its state up with this, since it cannot be given a pointer.
INLINE void *element(void *array, u32 index) { return map_lookup(array, &index); }

INLINE u8 *slab_of(u32 position) {
  void *slab = element(&arena, position >> SLAB_BITS);
  return slab ? element(slab, 0) : 0;
}

// `value & (limit - 1)`, in a form that the verifier of Linux 5.10 can follow.
INLINE u64 bounded(u64 value, u64 limit) {
  OPAQUE(value);
  return value & (limit - 1);
}

INLINE void *in_slab(u8 *slab, u64 position) { return slab + bounded(position, 1 << SLAB_BITS); }

INLINE void *in_arena(u32 position) {
  u8 *slab = slab_of(position);
  return slab ? in_slab(slab, position) : 0;
}

// Loads a byte only to have its cache line fetched. BPF has no instruction for prefetching.
INLINE void touch(const void *place) { (void)READ_ONCE(*(const u8 *)place); }

INLINE int is_switch(const struct sample *sample) { return settings.sees_switches && sample->period == 1; }

INLINE u64 last_frame(struct cpu *cpu) { return cpu->frames[bounded(cpu->sample.user_frames - 1, MAX_FRAMES)]; }

// A call can be its function's last instruction, so a return address is looked up by the byte before it.
INLINE u64 lookup_address(u64 frame) { return (frame & ~INTERRUPTED) - 1 + (frame >> 63); }

INLINE int is_user_address(u64 pc) { return pc - CHUNK < (1ull << 56) - CHUNK; }

// The word at `address` in the sampled process, or 0 if that cannot be read.
INLINE u64 peek(u64 address) {
  u64 word = 0;
  if (is_user_address(address))
    probe_read_user(&word, sizeof word, address);
  return word;
}

// Keeps the stack pointer of the frame with `index`, if the process has runtimes that may need it.
INLINE void note_stack_pointer(struct cpu *cpu, u64 index, u64 sp) {
  if (UNLIKELY(READ_ONCE(cpu->keeps_pointers)))
    cpu->runtimes.stack_pointers[bounded(index, MAX_FRAMES)] = sp;
}

// A frame pointer further than this above the stack pointer is taken for something else.
enum { MAX_FRAME_BYTES = 16 << 20 };

// Offsets in Go's `g`.
enum { G_STACK_LOW = 0, G_STACK_HIGH = 8, G_THREAD = 48, G_SAVED_SP = 56, G_SAVED_PC = 64 };

// What the parts of the walker return, besides the ways in which a walk ends.
enum { GO_ON = 0, NOT_CACHED = 64, NOT_SIMPLE, AT_JOIN };
