// SPDX-License-Identifier: MIT OR GPL-2.0
// What the kernel walker shares with user space. A test checks crates/linux/src/bpf/layout.rs against this file.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef int s32;
typedef long long s64;

enum {
  MAX_FRAMES = 1024,
  MAX_KERNEL_FRAMES = 128,
#ifdef ARCH_aarch64
  REGISTER_COUNT = 32,
#else
  REGISTER_COUNT = 16,
#endif
  // Stacks are read and copied in pieces of this size, which divides every page size.
  CHUNK = 4096,
};

// How many events one recording can count.
enum { MAX_EVENTS = 8 };

// Fixed before a program is loaded, so the verifier drops whatever they switch off. Each program has its own.
struct settings {
  // With `only_targets`, a process that started after this counts as a target if its parent does.
  u64 attach_time;
  // The bits of a return address that are no authentication code.
  u64 code_mask;
  u64 kernel_stack_bytes;
  // The inode of the profiler's pid namespace, or 0 if that is the initial one.
  u32 pid_namespace;
  // User space is woken once the ring holds this many bytes, or a queue has its CPU's share of them.
  u32 wake_bytes;
  // Once the ring holds this many bytes, no more stacks are copied into it. The rest of it is kept for samples.
  u32 copy_limit;
  // The events see every task, and the walker must pick out the targets.
  u16 only_targets;
  // Follow every walk with a hand-off from the leaf, so that the user walker can repeat it.
  u16 cross_check;
  // One call of a probed function in this many is a sample.
  u64 call_period;
  // The profiler's own calls of a probed function are not sampled, or handling one sample could cause the next.
  u32 own_pid;
  // The map of targets also says which processes to leave alone.
  u8 has_exclusions;
  // Context switches are sampled too. They are told from other samples by their period, which is 1.
  u8 sees_switches;
  u16 cpu_count;
  // The mean number of bytes between samples of the heap, or 0 if that is not recorded.
  u64 heap_interval;
  // The numbers of the first state for probes, and of the one for crashes.
  u32 first_probe_state, crash_state;
  // Which of the recording's events the program runs for.
  u32 event;
  // That fires as a system call starts, so even in `execve` the saved registers belong to the task's memory.
  u32 is_at_call_entry;
};

// A probe's program can be preempted by another run of itself, so each CPU has several states for it. Their numbers are
// `first_probe_state + cpu + n * cpu_count`.
enum { STATES_FOR_PROBES = 4 };

// ---- From user space: tables and processes ----

// The arena is the memory in which user space publishes tables and processes. It is a growing set of equal arrays,
// called slabs. A position in it is `slab << SLAB_BITS | offset`, and no object spans two slabs.
enum {
  SLAB_BITS = 21,
  // Each slab ends with this many spare bytes, so that the verifier accepts a read of that size at any offset.
  SLAB_SLACK = 256,
  MAX_SLABS = 2047,
};

enum { RULE_MISSING, RULE_UNSUPPORTED, RULE_INVALID, RULE_ROOT, RULE_SIGNAL };
enum { RULE_OFFSET = 5, RULE_LOADED, RULE_PLT, RULE_SCALABLE, RULE_NON_LOCAL_JUMP };
enum { RULE_GO_GROW = 10, RULE_GO_SYSTEM, RULE_GO_CGO };
enum { KEEPS_OTHERS = 1, INTERRUPTS_CALLER = 2, MAY_BE_NEW_THREAD = 4 };
enum { SAVED_SAME, SAVED_LOST, SAVED_AT, SAVED_VALUE };
enum { BASE_CFA = 63 };

// The equations are in crates/unwind/src/rule.rs.
struct rule {
  u8 kind;
  u8 flags;
  u8 base;
  u8 index;
  // The scale of `index`, 0 if there is none; or the threshold of RULE_PLT; or `below` of RULE_SCALABLE.
  u32 scale;
  // For Go's rules, `curg` or `slot`, and `link` or `frame`. RULE_SCALABLE's `above` is its addend.
  s32 offset;
  s32 addend;
  // Each is `offset << 8 | base << 2 | SAVED_*`.
  s32 pc, sp, fp, extra;
};

enum { PAGE_BITS = 14, INDEX_BITS = 32 - PAGE_BITS, MAX_STEPS = 12 };

// Rows, runs and their steps are described in crates/unwind/src/table.rs.
struct page {
  u32 rows;
  u32 count;
};

// Values of `mapping.pages` that are not positions.
enum { TABLE_NOT_LOADED = 0xffffffff, TABLE_UNREADABLE = 0xfffffffe };
// This stands for generated code, whose frames are stepped by frame pointer. A frame is handed off if that pointer
// leads to no caller. A new address wakes user space, which then reads the code there to check that it keeps a frame
// pointer. That cannot wait, because the process may exit.
enum { GENERATED_AND_WATCHED = 0xfffffffd };

// This key stands for every byte of its mapping, since all the frames there are stepped by frame pointer.
enum { FRAME_POINTER_KEY = 0 };

// One executable mapping of a process, and where its table is.
struct mapping {
  u64 start;
  // The address that the first of the table's pages has in this mapping.
  u64 origin;
  // The key of its first byte in the rule cache. Bytes with equal keys have equal rules, in whatever process.
  u64 key;
  // Its length, in units of CHUNK.
  u32 chunks;
  // The position of the page index, and its length.
  u32 pages;
  u32 page_count;
  // The position of the rules, and their number; then that of the steps.
  u32 rules;
  u32 rule_count;
  u32 steps;
};

// A few of the kernel's own fields, by which the walker tells whether published mappings still hold. They change when a
// pid is reused, on exec, and with most changes to the executable mappings.
struct stamp {
  u64 start_time;
  u64 exec_id;
  u64 exec_vm;
  // Changes with every mapping, data included; 0 before Linux 6.4.
  u64 lock_sequence;
};

// Followed by its mappings, in address order.
struct process {
  // The number of this publication, which is never used twice. User space zeroes it before it frees the process or a
  // table that the process uses.
  u64 generation;
  struct stamp stamp;
  u32 mapping_count;
  // Compare `lock_sequence` too: this process has replaced one library with another before.
  u16 strict;
  // A `struct request` is published for the process too.
  u8 has_request;
  // One of its runtimes has frames, and not only labels.
  u8 has_runtime_frames;
  u64 unused[2];
};

enum { MAX_RUNTIMES_PER_PROCESS = 4, MAX_CONFIG_WORDS = 29 };
// A runtime can copy less than this of its process's memory into one item.
enum { MAX_USER_BYTES = 2048 };

// What one language runtime asks of the walker in one process.
struct runtime_request {
  // The runtime's number in runtimes/list.h.
  u32 runtime;
  // If the runtime reads anything, the stack pointer of each frame is sent with it.
  u32 needs_stack_pointers;
  // The runtime is asked how to step the frames in this code.
  u64 code_start, code_bytes;
  // A structure that only the runtime knows.
  u64 config[MAX_CONFIG_WORDS];
};

// The language runtimes of a process. It is followed by `count` of `struct runtime_request`, and is listed in the
// buckets under the pid with REQUEST_KEY set.
struct request {
  u64 generation;
  u32 count;
  // The position of the process's lessons, or 0.
  u32 lessons;
};
enum { REQUEST_KEY = 1 << 30 };

enum { LESSON_SETS = 2048, LESSON_WAYS = 4 };

// The rule of one instruction in a runtime's code: see lessons.h.
struct lesson {
  u64 key;
  // A hash of the key and the rule, since user space may be overwriting them.
  u64 check;
  struct rule rule;
};

// The map of targets has a bit for each pid, and then one for each that is excluded.
enum { MAX_PIDS = 4 << 20 };

enum { BUCKETS = 4096, BUCKET_SLOTS = 8 };

// The published processes are found through a hash table. A slot is `pid << 32 | position in the arena`, or 0.
struct bucket {
  u64 slots[BUCKET_SLOTS];
};

// ---- From user space: the probes of the heap ----

// One argument of a probed instruction: `constant + base + index * scale`, or the word at that address.
struct operand {
  s64 constant;
  // The offsets of two registers in `struct registers`, or NO_REGISTER.
  u16 base, index;
  u16 scale;
  // How many of its low bytes count.
  u8 bytes;
  u8 is_in_memory;
};
enum { NO_REGISTER = 0xffff };

// What happens at a site, and what its operands are.
enum {
  // A USDT probe: one of HEAP_*, an address, a size and a weight.
  SITE_PROBE,
  // The entry of a function that allocates: a size, a count, a block to resize or 0, and where the result goes or 0.
  SITE_ALLOCATE,
  // That of `mmap`: the length, the protection, the flags and the address.
  SITE_MAP,
  // That of an `operator new`: the size. No exception can pass a probe of a return, so its result is never seen.
  SITE_THROWING,
  // The return of one of the first two kinds of function: the result.
  SITE_RETURN,
  // The entry of a function that frees: the block.
  SITE_FREE,
};

// Whose probe it is: the preloaded library's, the program's own, or ours on one of its functions.
enum { ORIGIN_PRELOAD, ORIGIN_PROGRAM, ORIGIN_FUNCTION };

enum { SITE_OPERANDS = 4, MAX_SITES = 4096 };

// How to read the instructions that are probed with this one's index as their cookie.
struct site {
  u32 action, origin;
  struct operand operands[SITE_OPERANDS];
};

enum { HEAP_SLOT_BITS = 17 };

// The words of the map `heap_notes`. A block's slot is a hash of its pid and address.
enum {
  NOTE_LOST_ALLOCATIONS,
  NOTE_LOST_FREES,
  // When the free of a block in each slot last found the ring full. An unmapping has the slot of the address 0.
  NOTES_LOST_AT,
  // How many sampled blocks from probed functions each slot has. User space takes off those that it is done with.
  NOTES_WATCHED = NOTES_LOST_AT + (1 << HEAP_SLOT_BITS),
  HEAP_NOTES = NOTES_WATCHED + (1 << HEAP_SLOT_BITS),
};

// ---- To user space: records in the ring ----

enum {
  RECORD_SAMPLE,
  RECORD_CHUNK,
  RECORD_HAND_OFF,
  RECORD_LEAF,
  RECORD_RUNTIME_MESSAGE,
  RECORD_STACK_POINTERS,
  RECORD_RUNTIME_DATA,
  RECORD_HEAP,
  RECORD_WAKE
};

// How a walk ended. The cuts are those of `Cut` in crates/unwind/src/end.rs.
enum {
  CUT_NO_RULE = 1,
  CUT_UNSUPPORTED_RULE,
  CUT_INVALID_RULE,
  CUT_LOST_REGISTER,
  CUT_UNREADABLE_STACK,
  CUT_BAD_RETURN_ADDRESS,
  CUT_TOO_DEEP,
  CUT_NOT_64_BIT,
  CUT_UNREADABLE_FILE = 12,
  CUT_OVERLOADED,
  CUT_NON_LOCAL_JUMP = 16,
  END_ROOT = 32,
  END_HANDED_OFF,
  END_NO_USER_STACK,
};

// Followed by the user frames and then the kernel's, each leaf first. The top bit of a user frame is set where it was
// interrupted.
struct sample {
  u16 kind;
  u16 cpu;
  u16 user_frames;
  u8 kernel_frames;
  u8 end;
  u64 time;
  // That of the event which fired. For a probe, it is how many calls the sample stands for.
  u64 period;
  // That of the `struct process` which the walk used.
  u64 generation;
  u32 pid;
  u32 tid;
  // The stack goes on with this many more frames, which are not sent: the outermost of the last sample in the same
  // queue that reached its root.
  u32 kept_frames;
  // If it is no sample, but the stack of a thread that this signal is about to kill.
  u16 fatal_signal;
  // That of the settings.
  u16 event;
};

// User space handles a large batch of samples faster than two small ones, since it starts with cold caches.
enum { QUEUE_BYTES = 256 << 10, QUEUE_WAKE_BYTES = 192 << 10, QUEUE_SLACK = 10 << 10 };

// A CPU's own ring, for the samples that have no other records. The two positions only grow. A sample starts at its
// position modulo QUEUE_BYTES, and does not wrap around, but runs on into the slack.
struct queue {
  // The walker has written up to here, and user space has read up to here.
  u64 head, tail;
  u64 unused[6];
  u8 bytes[QUEUE_BYTES + QUEUE_SLACK];
};

// A hand-off asks the user walker to finish a walk. It is chunks of stack, then this, then the sample, all from one CPU
// and with one time.
struct hand_off {
  u16 kind;
  u16 cpu;
  // A bit for each of `registers` that holds in the last frame.
  u32 known;
  u64 time;
  struct stamp stamp;
  // The stack was copied from the stack pointer up to here. A chunk that is missing in between could not be read.
  u64 copied_to;
  u64 vector_granules;
  u64 registers[REGISTER_COUNT];
};

// Followed by CHUNK bytes.
struct chunk {
  u16 kind;
  u16 cpu;
  u32 unused;
  u64 time;
  u64 address;
};

// Starts each of the other records, which come before their sample, from its CPU and with its time.
// RECORD_STACK_POINTERS goes on with a word for each user frame, and the others with the structures below.
struct part {
  u16 kind;
  u16 cpu;
  u32 pid;
  u64 time;
};

// HEAP_UNFOLLOWED is an allocation whose end will not be reported.
enum { HEAP_ALLOCATED, HEAP_MAPPED, HEAP_UNFOLLOWED, HEAP_FREED, HEAP_UNMAPPED };

// RECORD_HEAP. One of the first three kinds is a part of the sample that has its stack, and the others stand alone.
struct heap_event {
  u16 kind;
  u16 cpu;
  u32 pid;
  u64 time;
  u32 what, origin;
  // The weight is how many bytes the allocation stands for.
  u64 address, size, weight;
};

enum { WAKE_BY_THREAD, WAKE_BY_TIMER, WAKE_BY_NETWORK, WAKE_BY_INTERRUPT };

// RECORD_WAKE: one of the targets' threads is being woken. With `has_stack` it is a part of the sample that has the
// waker's stack, and otherwise it stands alone.
struct wake {
  u16 kind;
  u16 cpu;
  // These two and `name` are of the current thread.
  u32 pid;
  u64 time;
  u32 tid;
  u16 source, has_stack;
  u32 woken_pid, woken_tid;
  u8 name[16];
};

// The map `interrupts` has this for each CPU. All but `softirq` are the task that was current, or 0: a real-time kernel
// can switch tasks inside a handler. It fills a cache line, so that no two CPUs share one.
struct interrupts {
  u64 in_timer, in_device, in_softirq, softirq, sender;
  u64 unused[3];
};

// The length of the map `unwalked_since`, which is indexed by the low bits of a tid.
enum { TIMED_THREADS = 1 << 14 };

enum { LEAF_CODE_BYTES = 96, LEAF_WORDS = 8 };

// The interrupted frame, if it was stepped by frame pointer: the code from its pc, and the stack from its sp.
struct leaf {
  u64 code_bytes;
  u64 link;
  u64 words[LEAF_WORDS];
  u8 code[LEAF_CODE_BYTES];
};

// Precedes bytes that only a runtime can interpret, and says whose they are. RECORD_RUNTIME_MESSAGE has one such tag.
// RECORD_RUNTIME_DATA has one for each time that a runtime has added items, and there `bytes` is a multiple of 8.
struct runtime_tag {
  u32 runtime;
  u32 bytes;
};

// The state of a waiting thread, as stopped.h reads it. The registers are by DWARF number.
struct stopped {
  u64 pc;
  u64 thread_pointer;
  u64 shadow_pointer;
  u64 registers[REGISTER_COUNT];
};

enum { GLIMPSE_WORDS = 32 };

// What survey.h has seen: the current task, its ids in the first pid namespace, an address on its kernel stack, and the
// words that were asked for, which are 0 if they cannot be read.
struct glimpse {
  u64 task, ids, on_stack;
  u64 words[GLIMPSE_WORDS];
};

// The start of each CPU's state.
struct counters {
  u64 runs;
  u64 lost;
};
