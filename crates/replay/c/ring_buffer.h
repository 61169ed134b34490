// The ring, laid out as Linux's Documentation/bpf/ringbuf.rst describes it: a page with the consumer's position, a page
// with the producer's, and the records. It is the file `ring`, which the test reads as it would the kernel's.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

enum { HEADER_BYTES = 8, HEADER_BUSY = 1u << 31, HEADER_DISCARDED = 1u << 30 };

static u64 *consumer_position, *producer_position;
static u8 *ring_data;
static u64 ring_bytes;
// How many records have been reserved but not yet ended, and how many have woken user space.
static u64 open_records, wakeups;

static void open_ring(void) {
  int file = open("ring", O_RDWR);
  struct stat status;
  CHECK(file >= 0 && !fstat(file, &status));
  u64 page = getpagesize();
  ring_bytes = status.st_size - 2 * page;
  // The records are mapped twice in a row, so that one which wraps around is contiguous.
  u8 *start = mmap(0, status.st_size + ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  CHECK(start != MAP_FAILED);
  void *again =
      mmap(start + status.st_size, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 2 * page);
  CHECK(again != MAP_FAILED);
  close(file);
  consumer_position = (u64 *)start;
  producer_position = (u64 *)(start + page);
  ring_data = start + 2 * page;
}

static u64 ringbuf_query(void *map, u64 what) {
  CHECK(map == &ring && (what == RING_BYTES || what == RING_UNREAD_BYTES));
  return what == RING_BYTES ? ring_bytes : *producer_position - *consumer_position;
}

static void *ringbuf_reserve(void *map, u64 size, u64 flags) {
  u64 room = (HEADER_BYTES + size + 7) & -8;
  if (ringbuf_query(map, RING_UNREAD_BYTES) + room >= ring_bytes)
    return 0;
  u8 *header = ring_data + *producer_position % ring_bytes;
  *(u32 *)header = size | HEADER_BUSY;
  *producer_position += room;
  open_records++;
  return header + HEADER_BYTES;
}

static u32 *header_of(void *record) { return (u32 *)((u8 *)record - HEADER_BYTES); }

static void ringbuf_submit(void *record, u64 flags) {
  CHECK(*header_of(record) & HEADER_BUSY);
  *header_of(record) &= ~HEADER_BUSY;
  open_records--;
  if (flags != RING_NO_WAKEUP)
    wakeups++;
}

static void ringbuf_discard(void *record, u64 flags) {
  *header_of(record) |= HEADER_DISCARDED;
  ringbuf_submit(record, flags);
}

static long ringbuf_output(void *map, void *data, u64 size, u64 flags) {
  void *record = ringbuf_reserve(map, size, 0);
  if (!record)
    return -EAGAIN;
  memcpy(record, data, size);
  ringbuf_submit(record, flags);
  return 0;
}
