// The set of sampled addresses, so that only their `free` is reported. The blocks themselves carry no mark, since that
// would change their sizes and addresses.
//
// An address has one bucket in each level, and each level is eight times as large as the one before. It goes into the
// first that has room. No lock is taken, so a `fork` can come at any time.
#include <asm/unistd.h>

#include "preload.h"

enum { LEVELS = 4, FIRST_LEVEL_BITS = 10, BUCKET_ADDRESSES = 8, SATURATED = 255 };

struct address_bucket {
  const void *slots[BUCKET_ADDRESSES];
};

u8 granule_counts[GRANULES];
static struct address_bucket *levels[LEVELS];

static int bits_of(int level) { return FIRST_LEVEL_BITS + 3 * level; }

static struct address_bucket *bucket_of(struct address_bucket *buckets, int level, const void *address) {
  u64 hash = (u64)address * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return &buckets[hash >> (64 - bits_of(level))];
}

static struct address_bucket *find_or_make_level(int level) {
  struct address_bucket *buckets = __atomic_load_n(&levels[level], __ATOMIC_ACQUIRE);
  if (buckets)
    return buckets;
  u64 bytes = sizeof *buckets << bits_of(level);
  struct address_bucket *made = map_memory(bytes, -1);
  if (!made || __atomic_compare_exchange_n(&levels[level], &buckets, made, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    return made;
  system_call(__NR_munmap, (long)made, bytes, 0, 0, 0, 0);
  return buckets;
}

// A count that has once been full stays so, since it is no longer known how many it stands for.
static void change_count(const void *address, int change) {
  u8 *count = count_of(address), old = __atomic_load_n(count, __ATOMIC_RELAXED);
  while (old != SATURATED &&
         !__atomic_compare_exchange_n(count, &old, old + change, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

static int replace(struct address_bucket *bucket, const void *old, const void *new) {
  for (int i = 0; i < BUCKET_ADDRESSES; i++) {
    const void *found = __atomic_load_n(&bucket->slots[i], __ATOMIC_RELAXED);
    if (found == old &&
        __atomic_compare_exchange_n(&bucket->slots[i], &found, new, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return 1;
  }
  return 0;
}

int remember(const void *address) {
  for (int level = 0; level < LEVELS; level++) {
    struct address_bucket *buckets = find_or_make_level(level);
    if (!buckets)
      break;
    if (replace(bucket_of(buckets, level, address), NULL, address)) {
      change_count(address, 1);
      return 1;
    }
  }
  return 0;
}

int forget(const void *address) {
  for (int level = 0; address && level < LEVELS; level++) {
    struct address_bucket *buckets = __atomic_load_n(&levels[level], __ATOMIC_ACQUIRE);
    if (!buckets)
      break;
    if (replace(bucket_of(buckets, level, address), address, NULL)) {
      change_count(address, -1);
      return 1;
    }
  }
  return 0;
}
