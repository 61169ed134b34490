// Runs bpf/ring.h against a ring whose lock is found taken, as it can be in NMI context, for so many attempts in a row.
#include <assert.h>

typedef unsigned long long u64;
#define INLINE static inline
enum { RING_UNREAD_BYTES, RING_BYTES };

struct ring {
  u64 unread, size;
  int busy_attempts, attempts;
};

static u64 ringbuf_query(struct ring *ring, u64 what) { return what == RING_BYTES ? ring->size : ring->unread; }

// As __bpf_ringbuf_reserve() in kernel/bpf/ringbuf.c: a record has a header of 8 bytes, and one byte stays free.
static void *ringbuf_reserve(struct ring *ring, u64 bytes, u64 flags) {
  if (ring->attempts++ < ring->busy_attempts || ring->unread + 8 + bytes > ring->size - 1)
    return 0;
  ring->unread += 8 + bytes;
  return ring;
}

static long ringbuf_output(struct ring *ring, void *record, u64 bytes, u64 flags) {
  return ringbuf_reserve(ring, bytes, flags) ? 0 : -11;
}

#include "ring.h"

int main(void) {
  struct ring contended = {.size = 4096, .busy_attempts = 20};
  assert(send_record(&contended, 0, 64, 0) && contended.unread == 72);
  contended.attempts = 0;
  assert(reserve_record(&contended, 64, 2048) && contended.unread == 144);

  // A full ring is not tried again, and a lock that is never released does not hold the CPU.
  struct ring full = {.size = 4096, .unread = 4096 - 72};
  assert(!send_record(&full, 0, 64, 0) && full.attempts == 1);
  assert(!reserve_record(&full, 64, 2048) && full.attempts == 1);
  struct ring stuck = {.size = 4096, .busy_attempts = 1 << 30};
  assert(!send_record(&stuck, 0, 64, 0) && !reserve_record(&stuck, 64, 2048) && stuck.attempts <= 100);
}
