// The allocation functions of C, which every program has. The C++ libraries' operators call these.
#include "preload.h"

static __attribute__((noinline)) void *malloc_if_sampled(size_t size, const void *caller) {
  int is_sample = is_sampled(size, caller);
  void *block = real.malloc(size);
  if (is_sample)
    note_block(block, size);
  return block;
}

// This and `free` are a few instructions and a jump, with no frame.
EXPORT void *malloc(size_t size) { return passes(size) ? real.malloc(size) : malloc_if_sampled(size, CALLER); }

static __attribute__((noinline)) void free_if_sampled(void *block) {
  note_free(block);
  real.free(block);
}

EXPORT void free(void *block) {
  if (may_be_sampled(block))
    free_if_sampled(block);
  else
    real.free(block);
}

// An allocation whose size overflows fails, so what it counts as does not matter.
EXPORT void *calloc(size_t count, size_t size) { return COUNTED(count * size, real.calloc(count, size)); }

EXPORT void *realloc(void *block, size_t size) {
  note_resize(block, size);
  return COUNTED(size, real.realloc(block, size));
}

EXPORT void *memalign(size_t alignment, size_t size) { return COUNTED(size, real.memalign(alignment, size)); }

EXPORT void *aligned_alloc(size_t alignment, size_t size) { return COUNTED(size, real.aligned_alloc(alignment, size)); }

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
  int error;
  COUNTED(size, (error = real.posix_memalign(result, alignment, size)) ? NULL : *result);
  return error;
}

EXPORT void *valloc(size_t size) { return COUNTED(size, real.valloc(size)); }

// musl has none.
EXPORT void *pvalloc(size_t size) { return COUNTED(size, real.pvalloc ? real.pvalloc(size) : NULL); }
