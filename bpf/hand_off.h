// SPDX-License-Identifier: MIT OR GPL-2.0
// Sends the user walker what it needs to finish a walk: the registers, and the stack from there up.
#pragma once
#include "goroutine.h"
#include "process.h"

enum {
  // How far a stack is searched for touched chunks, and how many of them are sent.
  MAX_STACK = 8 << 20,
  MAX_CHUNKS_SENT = 512,
  // How much is sent of a stack whose top is not known, such as a coroutine's or a signal handler's.
  UNKNOWN_STACK = 128 << 10,
  // x86-64's red zone, which also covers the frame pointer that Go keeps there on arm64.
  BELOW_SP = 128,
  CHUNKS_PER_GROUP = 32,
  MAX_LINKS_FOLLOWED = 48,
  GO_THREAD_WORDS = 32,
  MAX_SEGMENTS = 256,
};

// The header that starts each segment of a split stack: `struct stack_segment` in libgcc's generic-morestack.c.
enum { SEGMENT_PREVIOUS = 0, SEGMENT_SIZE = 16, SEGMENT_HEADER_BYTES = 56 };

enum { CHUNK_SKIPPED, CHUNK_SENT, CHUNK_NO_ROOM };

GLOBAL int send_chunk(u32 cpu_number, u64 time, u64 address) {
  u64 word;
  // A record that is discarded has still taken its room in the ring, so first see whether the chunk can be read.
  if (probe_read_user(&word, sizeof word, address))
    return CHUNK_SKIPPED;
  struct chunk *chunk = reserve_record(&ring, sizeof *chunk + CHUNK, settings.copy_limit);
  if (!chunk)
    return CHUNK_NO_ROOM;
  *chunk = (struct chunk){.kind = RECORD_CHUNK, .cpu = cpu_number, .time = time, .address = address};
  if (probe_read_user(chunk + 1, CHUNK, address)) {
    ringbuf_discard(chunk, RING_NO_WAKEUP);
    return CHUNK_SKIPPED;
  }
  ringbuf_submit(chunk, RING_NO_WAKEUP);
  return CHUNK_SENT;
}

// Goes on from `cpu->copied_to` towards `end`. False when there is no more to do.
GLOBAL int send_group(u32 cpu_number, u64 end) {
  struct cpu *cpu = element(&cpus, cpu_number);
  for (u64 i = 0; i < CHUNKS_PER_GROUP; i++) {
    if (!cpu || cpu->copied_to >= end || cpu->chunks_sent >= MAX_CHUNKS_SENT)
      return 0;
    int outcome = send_chunk(cpu_number, cpu->sample.time, cpu->copied_to);
    if (outcome == CHUNK_NO_ROOM)
      return 0;
    if (outcome == CHUNK_SENT) {
      cpu->chunks_sent++;
      cpu->unchecked_bytes += CHUNK;
    }
    cpu->copied_to += CHUNK;
  }
  return 1;
}

// Sends the touched chunks of `start..end`, and returns how far it came.
GLOBAL u64 send_range(u32 cpu_number, u64 start, u64 end) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  cpu->copied_to = start & -CHUNK;
  for (u64 i = 0; i <= MAX_STACK / CHUNK / CHUNKS_PER_GROUP; i++)
    if (!send_group(cpu_number, end))
      break;
  return cpu->copied_to;
}

// Where the chain of frame pointers leaves `low..high`, as it does from a coroutine to its resumer; else 0.
GLOBAL u64 chain_exit(u64 fp, u64 low, u64 high) {
  for (u64 i = 0; i < MAX_LINKS_FOLLOWED; i++) {
    u64 next;
    if (fp % 8 || probe_read_user(&next, sizeof next, fp))
      break;
    if (fp - low >= high - low)
      return next > fp && next - fp < UNKNOWN_STACK ? fp : 0;
    fp = next;
  }
  return 0;
}

// If `g` is a goroutine of `thread`, sends it and the stack that it has left.
GLOBAL int send_goroutine(u32 cpu_number, u64 thread, u64 g) {
  if (g % 8 != 0 || peek(g + G_THREAD) != thread)
    return 0;
  send_range(cpu_number, g, g + G_SAVED_PC + 8);
  u64 sp = peek(g + G_SAVED_SP), high = peek(g + G_STACK_HIGH);
  if (sp && sp < high)
    send_range(cpu_number, sp, high - sp < UNKNOWN_STACK ? high : sp + UNKNOWN_STACK);
  return 1;
}

// A walk through Go moves among the goroutines of a thread, so this sends them all. The `m` points to them from fields
// that differ between releases, so each of its first words is tried.
GLOBAL int send_go_thread(u32 cpu_number, u64 thread) {
  send_range(cpu_number, thread, thread + GO_THREAD_WORDS * 8);
  for (u64 i = 0; i < GO_THREAD_WORDS; i++)
    send_goroutine(cpu_number, thread, peek(thread + i * 8));
  return 0;
}

// The top of the stack of the goroutine `g`, if `sp` is on that; else 0. Go only guesses the bounds of a stack that the
// C library has made, which is that of the `g0` of a thread with a `thread_top`.
GLOBAL u64 goroutine_top(u64 g, u64 sp, u64 thread_top) {
  u64 low = peek(g + G_STACK_LOW), high = peek(g + G_STACK_HIGH);
  if (sp < low || sp >= high || (thread_top && peek(peek(g + G_THREAD)) == g))
    return 0;
  return high;
}

// Where a segment of a split stack ends; 0 if there is none at `segment`. Each is a mapping of its own.
GLOBAL u64 segment_end(u64 segment) {
  u64 bytes = SEGMENT_HEADER_BYTES + peek(segment + SEGMENT_SIZE);
  return (segment | bytes) % CHUNK == 0 && bytes <= MAX_STACK ? segment + bytes : 0;
}

// Sends `segment` and all that are older.
GLOBAL int send_segments(u32 cpu_number, u64 segment) {
  for (u64 i = 0; i < MAX_SEGMENTS; i++) {
    u64 end = segment_end(segment);
    if (!end)
      break;
    send_range(cpu_number, segment, end);
    segment = peek(segment + SEGMENT_PREVIOUS);
  }
  return 0;
}

// Sends the stacks that the walk may go through, and returns how far it came on the current one.
GLOBAL u64 send_stacks(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct task_struct *task = current_task();
  struct mm_struct *mm = LOAD(task->mm);
  u64 sp = cpu->registers[SP], main_top = LOAD(mm->start_stack), thread_top = thread_pointer(task);
  u64 g = cpu->registers[GOROUTINE], go_thread = go_thread_of(g);
  // C code that Go has called uses the goroutine's register for other things.
  if (!go_thread) {
    g = peek(thread_top + GOROUTINE_IN_TLS);
    go_thread = go_thread_of(g);
  }
  // Without a C library, Go points the thread pointer into its `m`. What lies below that is heap, and no stack.
  if (go_thread && thread_top - go_thread < GO_THREAD_WORDS * 8)
    thread_top = 0;

  u64 top = go_thread ? goroutine_top(g, sp, thread_top) : 0;
  // The limit lies in its segment's first page.
  u64 segment = SEGMENT_LIMIT_IN_TLS != 0 && thread_top ? peek(thread_top + SEGMENT_LIMIT_IN_TLS) & -CHUNK : 0;
  if (segment && sp > segment && sp < segment_end(segment)) {
    top = segment_end(segment);
    segment = peek(segment + SEGMENT_PREVIOUS);
  }
  if (main_top - sp < MAX_STACK)
    top = main_top;
  else if (!top)
    top = thread_top - sp < MAX_STACK ? thread_top : sp + UNKNOWN_STACK;
  cpu->chunks_sent = 0;
  u64 copied_to = send_range(cpu_number, sp - BELOW_SP, top);
  if (go_thread)
    send_go_thread(cpu_number, go_thread);
  if (segment)
    send_segments(cpu_number, segment);
  u64 other_stack = chain_exit(cpu->registers[FP], sp, copied_to);
  if (other_stack)
    send_range(cpu_number, other_stack, other_stack + UNKNOWN_STACK);
  // From an alternate stack, a walk returns to the thread's own.
  u64 own_top = cpu->sample.pid == cpu->sample.tid ? main_top : thread_top;
  if (top != own_top && own_top > UNKNOWN_STACK)
    send_range(cpu_number, own_top - UNKNOWN_STACK, own_top);
  return copied_to;
}

GLOBAL int send_registers(u32 cpu_number, u64 copied_to) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct task_struct *task = current_task();
  struct hand_off *record = &cpu->hand_off;
  record->kind = RECORD_HAND_OFF;
  record->cpu = cpu_number;
  record->time = cpu->sample.time;
  record->known = cpu->known;
  record->copied_to = copied_to;
  record->vector_granules = vector_granules();
  read_stamp(&record->stamp, task);
  record->stamp.lock_sequence = lock_sequence(task);
  __builtin_memcpy(record->registers, cpu->registers, sizeof record->registers);
  return send_record(&ring, record, sizeof *record, RING_NO_WAKEUP);
}

// Sends the stacks, and then the registers. False if the ring had no room for those.
INLINE int hand_off(struct cpu *cpu, u32 cpu_number) {
  cpu->has_part = 1;
  return send_registers(cpu_number, send_stacks(cpu_number));
}
