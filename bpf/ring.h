// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes to the ring. All CPUs take one lock to reserve room in it. Hardware counters sample in NMI context, and there
// a kernel before 6.15 does not wait for that lock, but fails as it does when the ring is full (kernel/bpf/ringbuf.c).
// The lock is held for a few instructions, so a record is offered again for as long as the ring has room for it.
// The helpers come from kernel.h, which must be included first; a test has its own.
#pragma once

enum { RING_ATTEMPTS = 32, RING_HEADER_BYTES = 8 };

// False if the record is lost.
INLINE int send_record(void *ring, void *record, u64 bytes, u64 wake) {
#pragma nounroll
  for (u64 i = 0; i < RING_ATTEMPTS; i++) {
    if (!ringbuf_output(ring, record, bytes, wake))
      return 1;
    if (ringbuf_query(ring, RING_UNREAD_BYTES) + RING_HEADER_BYTES + bytes >= ringbuf_query(ring, RING_BYTES))
      break;
  }
  return 0;
}

// Room for a record, unless the ring holds `limit` bytes or more.
INLINE void *reserve_record(void *ring, u64 bytes, u64 limit) {
#pragma nounroll
  for (u64 i = 0; i < RING_ATTEMPTS && ringbuf_query(ring, RING_UNREAD_BYTES) < limit; i++) {
    void *record = ringbuf_reserve(ring, bytes, 0);
    if (record)
      return record;
  }
  return 0;
}
