// Anonymous memory that the program maps for itself. What an allocator maps is counted as it is handed out.
#include <linux/mman.h>

#include "preload.h"

#define MAP_FAILED ((void *)-1)

// Part of a mapping can be unmapped, so unspool is told of every unmapping once there is one for it to look up.
static int has_sampled_mapping;

// `mremap` must know whether a mapping is anonymous, sampled or not. So each is remembered, by an address that no block
// can have.
static const void *tag_of(const void *mapping) { return (const char *)mapping + 1; }

static int is_programs(const void *caller) { return !thread.depth && is_recording() && !is_in_allocator(caller); }

static void note_mapping(const void *mapping, u64 size, const void *caller) {
  forget(tag_of(mapping));
  remember(tag_of(mapping));
  if (!passes(size) && is_sampled(size, caller)) {
    __atomic_store_n(&has_sampled_mapping, 1, __ATOMIC_RELAXED);
    report(HEAP_MAPPED, mapping, size, weight_of(size));
  }
}

static void note_unmapping(const void *start, u64 size) {
  forget(tag_of(start));
  if (__atomic_load_n(&has_sampled_mapping, __ATOMIC_RELAXED))
    report(HEAP_UNMAPPED, start, size, 0);
}

EXPORT void *mmap(void *wanted, size_t size, int protection, int flags, int descriptor, long offset) {
  prepare();
  void *mapping = real.mmap(wanted, size, protection, flags, descriptor, offset);
  if (mapping == MAP_FAILED || !is_programs(CALLER))
    return mapping;
  if (flags & MAP_FIXED)
    note_unmapping(mapping, size);
  // Memory that cannot be accessed only reserves its addresses.
  if (flags & MAP_ANONYMOUS && protection != PROT_NONE)
    note_mapping(mapping, size, CALLER);
  return mapping;
}

EXPORT void *mmap64(void *, size_t, int, int, int, long) __attribute__((alias("mmap")));

EXPORT int munmap(void *start, size_t size) {
  prepare();
  if (is_programs(CALLER) && (u64)start % CHUNK == 0)
    note_unmapping(start, size);
  return real.munmap(start, size);
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, void *wanted) {
  prepare();
  void *mapping = real.mremap(old, old_size, size, flags, wanted);
  if (mapping != MAP_FAILED && is_programs(CALLER) && forget(tag_of(old))) {
    note_unmapping(old, old_size);
    note_mapping(mapping, size, CALLER);
  }
  return mapping;
}
