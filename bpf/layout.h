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

// Fixed before the program is loaded, so the verifier drops whatever they switch off.
struct settings {
  // With `only_targets`, a process that started after this counts as a target if its parent does.
  u64 attach_time;
  // The bits of a return address that are no authentication code.
  u64 code_mask;
  u64 kernel_stack_bytes;
  // The inode of the profiler's pid namespace, or 0 if that is the initial one.
  u32 pid_namespace;
  // A CPU wakes user space each time that it has written this much.
  u32 wake_bytes;
  // Hand-offs copy no stack into a ring that holds more than this, to leave room for samples.
  u32 copy_limit;
  u16 only_targets;
  // Follow every walk with a hand-off from the leaf, so that the user walker can repeat it.
  u16 cross_check;
  // One call of a probed function in this many is a sample.
  u64 call_period;
  // The profiler's own calls are none, or handling one could make the next.
  u32 own_pid;
  u8 has_exclusions;
  // An event with a period of 1 is a context switch.
  u8 sees_switches;
  u16 cpu_count;
};

// A probe's program can be preempted, so each CPU has several states for it: `cpu + n * cpu_count`.
enum { STATES_FOR_PROBES = 4 };

// ---- From user space: tables and processes ----

// The arena is a growing set of slabs. A position in it is `slab << SLAB_BITS | offset`, and no object spans two.
enum {
  SLAB_BITS = 21,
  // Lets the verifier accept a read of any structure at any offset.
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

// Rows, runs and their steps are described in crates/unwind/src/table/mod.rs.
struct page {
  u32 rows;
  u32 count;
};

// Values of `mapping.pages` that are not positions.
enum { TABLE_NOT_LOADED = 0xffffffff, TABLE_UNREADABLE = 0xfffffffe };
// Generated code where a frame is handed off if its pointer leads to no caller. In the second kind, a new address also
// wakes user space, which must read the code there while the process lives to see that it keeps a frame pointer.
enum { GENERATED_OR_HAND_OFF = 0xfffffffd, GENERATED_AND_WATCHED = 0xfffffffc };

struct mapping {
  u64 start;
  // The address that the first of the table's pages has in this mapping.
  u64 origin;
  u32 chunks;
  // The position of the page index, and its length.
  u32 pages;
  u32 page_count;
  // The position of the rules, and their number; then that of the steps.
  u32 rules;
  u32 rule_count;
  u32 steps;
};

// Changes when a pid is reused, on exec, and with most changes to the executable mappings.
struct stamp {
  u64 start_time;
  u64 exec_id;
  u64 exec_vm;
  // Changes with every mapping, data included; 0 before Linux 6.4.
  u64 lock_sequence;
};

// Followed by its mappings, in address order.
struct process {
  // Never used twice. User space zeroes it before it frees the process or a table that it uses.
  u64 generation;
  struct stamp stamp;
  u32 mapping_count;
  // Compare `lock_sequence` too: this process has replaced one library with another before.
  u16 strict;
  u16 has_request;
  u64 unused[2];
};

// How a release of CPython shows which evaluation loop runs a frame: not at all, as each has one loop; by a flag, and
// a `_PyCFrame` on the loop's stack; or by a frame of the loop's own.
enum { PYTHON_FRAME_PER_LOOP = 1, PYTHON_C_FRAMES, PYTHON_ENTRY_FRAMES };
enum { PYTHON_ABSENT = 0xffff };

// Addresses, and offsets in CPython's structures. crates/sampler/src/runtime/python/layout.rs names the fields.
struct python {
  u64 interpreters, code_type;
  // The code of the evaluation loop, and the part of it that the compiler has set apart as cold.
  u64 loop_starts[2];
  u32 loop_bytes[2];
  u16 style, has_code_versions, object_type, interpreter_next, interpreter_threads;
  u16 thread_previous, thread_next, thread_interpreter, thread_id, thread_frame, c_frame_frame, c_frame_previous;
  u16 frame_bytes, frame_previous, frame_code, frame_instruction, frame_mark, frame_copy;
  u16 code_first_line, code_name, code_file, code_lines, code_instructions, code_copies;
  u16 text_length, string_state, string_kind_bit, string_ascii_data, string_other_data, bytes_data;
  // For PYTHON_FRAME_PER_LOOP. Only 3.9 has the last.
  u16 frame_generator, frame_saved_stack, frame_state, generator_running;
  u16 unused[2];
};

// An interpreter whose frames are on the native stack, and have frame pointers.
struct words {
  // For each frame with code here, `value = [fp + value_at]` and `small = [fp or value + small_at]` are sent.
  u64 start;
  // A new address in here, or a new value for one, wakes user space at once.
  u64 watched_start;
  u32 bytes, watched_bytes;
  s16 value_at, small_at;
  u32 small_follows_value;
};

// What to read for a process's language runtimes. Its slot has the pid with REQUEST_KEY set.
struct request {
  u64 generation;
  struct python python;
  struct words words;
};
enum { REQUEST_KEY = 1 << 30 };

// The map of targets has a bit for each pid, and then one for each that is excluded.
enum { MAX_PIDS = 4 << 20 };

enum { BUCKETS = 4096, BUCKET_SLOTS = 8 };

// A slot is `pid << 32 | position of the process`, or 0.
struct bucket {
  u64 slots[BUCKET_SLOTS];
};

// ---- To user space: records in the ring ----

enum {
  RECORD_SAMPLE,
  RECORD_CHUNK,
  RECORD_HAND_OFF,
  RECORD_LEAF,
  RECORD_RUNTIME_MESSAGE,
  RECORD_STACK_POINTERS,
  RECORD_RUNTIME_DATA
};

// How a walk ended. The cuts are those of `Cut` in crates/unwind/src/walker/mod.rs.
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
  u64 weight;
  // Of the process that the walk used.
  u64 generation;
  u32 pid;
  u32 tid;
};

// A hand-off is chunks of stack, then this, then the sample, all from one CPU and with one time.
struct hand_off {
  u16 kind;
  u16 cpu;
  u32 known;
  u64 time;
  struct stamp stamp;
  // Up to here from the stack pointer, a chunk that was not sent could not be read.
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
// RECORD_STACK_POINTERS goes on with a word for each user frame, and the rest with the structures below.
struct part {
  u16 kind;
  u16 cpu;
  u32 pid;
  u64 time;
};

enum { LEAF_CODE_BYTES = 96, LEAF_WORDS = 8 };

// The interrupted frame, if it was stepped by frame pointer: the code from its pc, and the stack from its sp.
struct leaf {
  u64 code_bytes;
  u64 link;
  u64 words[LEAF_WORDS];
  u8 code[LEAF_CODE_BYTES];
};

enum { TEXT_NAME, TEXT_FILE, TEXT_LINES, MAX_TEXT_BYTES = 16 << 10 };

// Followed by one of a Python code object's texts, in characters of `width` bytes.
struct text {
  u64 key;
  u32 first_line;
  u16 which;
  u16 width;
};

enum {
  // What `struct words` asks for, of the native frame with index `frame`.
  CLUE_WORDS = 1,
  // A Python frame, innermost first: `value` is its code's key, and `small` its instruction.
  CLUE_PYTHON,
  // The Python frames since the last of these are run by the native frame that holds the address `value`.
  CLUE_LOOP,
  // These two end a list of Python frames that does not reach the outermost.
  CLUE_BROKEN,
  CLUE_TOO_DEEP,
  // No loop runs the last Python frame: an exception is being thrown through it. Only for PYTHON_FRAME_PER_LOOP.
  CLUE_SUSPENDED,
  // With several interpreters, this starts the frames of each. `value` is where they are on the stack, or OUTERMOST.
  CLUE_INTERPRETER,
  // `value` points into watched code, and may be the return address of a frame that has left its caller's frame pointer
  // in place. `small` is the low half of that frame's stack pointer, and `frame` counts words from there.
  CLUE_RETURN,
  MAX_CLUES = 2048,
};

#define OUTERMOST (~0ull)
// How many words are looked at for CLUE_RETURN, and its `frame` for an address that was in a register.
enum { RETURN_WORDS = 2, RETURN_IN_REGISTER = 0xffff };

struct clue {
  u16 kind;
  u16 frame;
  u32 small;
  u64 value;
};

// What stopped.h finds. The registers are by DWARF number.
struct stopped {
  u64 pc;
  u64 thread_pointer;
  u64 registers[REGISTER_COUNT];
};

// The start of each CPU's state.
struct counters {
  u64 runs;
  u64 lost;
};
