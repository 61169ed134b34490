// SPDX-License-Identifier: MIT OR GPL-2.0
// Each CPU's own queue of samples, which takes neither a lock nor a helper. A sample goes to the shared ring instead if
// it has other records, if it is to wake user space, or if the queue is full.
#pragma once
#include "state.h"

enum {
  BLOCK_WORDS = 8,
  MAX_BLOCKS = (sizeof(struct sample) + (MAX_FRAMES + MAX_KERNEL_FRAMES) * sizeof(u64)) / (BLOCK_WORDS * 8) + 1,
  MAX_COPIED_BYTES = MAX_BLOCKS * BLOCK_WORDS * 8,
};
_Static_assert(MAX_COPIED_BYTES <= QUEUE_SLACK, "a sample could run past the slack");

// Whether the CPU's sample can go to its queue. Once that has enough, one sample is refused and wakes user space.
INLINE int may_enqueue(struct cpu *cpu, u32 cpu_number) {
  if (!KEEPS_STORES_IN_ORDER || cpu->has_part || cpu->is_urgent)
    return 0;
  // With many CPUs, each has a smaller share of a batch. The queues must not fill up while one is being handled.
  u64 share = settings.wake_bytes / settings.cpu_count, enough = share < QUEUE_WAKE_BYTES ? share : QUEUE_WAKE_BYTES;
  if (cpu->queue_head - cpu->queue_tail < enough)
    return 1;
  struct queue *queue = element(&queues, cpu_number);
  if (!queue)
    return 0;
  cpu->queue_tail = READ_ONCE(queue->tail);
  u64 unread = cpu->queue_head - cpu->queue_tail;
  if (unread >= enough && cpu->woken_at != cpu->queue_tail + 1) {
    cpu->woken_at = cpu->queue_tail + 1;
    cpu->is_urgent = 1;
    return 0;
  }
  return unread + MAX_COPIED_BYTES <= QUEUE_BYTES;
}

// Adds the CPU's sample, which has `bytes`, to its queue.
GLOBAL int enqueue(u32 cpu_number, u64 bytes) {
  struct cpu *cpu = element(&cpus, cpu_number);
  struct queue *queue = element(&queues, cpu_number);
  if (!cpu || !queue)
    return 0;
  // Whole blocks are copied. What they have beyond the sample is overwritten by the next.
  const u64 *from = (u64 *)&cpu->sample;
  u64 *to = (u64 *)&queue->bytes[bounded(cpu->queue_head, QUEUE_BYTES)];
#pragma nounroll
  for (u64 word = 0; word < MAX_BLOCKS * BLOCK_WORDS && word * 8 < bytes; word += BLOCK_WORDS)
    __builtin_memcpy(&to[word], &from[word], BLOCK_WORDS * 8);
  asm volatile("" ::: "memory");
  cpu->queue_head += bytes;
  WRITE_ONCE(queue->head, cpu->queue_head);
  if (cpu->sample.end == END_ROOT)
    cpu->agreed_frames = cpu->old_frame_count;
  return 0;
}
