// What jemalloc, tcmalloc and mimalloc have besides C's functions: C++'s operators, and their own interfaces.
//
// Their wrappers are not exported. A program would take an exported `mallocx` for a sign of jemalloc, and an exported
// `operator new` would displace that of a plug-in. Instead, the calls of those that exist are redirected.
#include "preload.h"

// The first argument is the size. Any others are passed on.
#define ALLOCATING(X)                                                                                                  \
  X(_Znwm)                                                                                                             \
  X(_Znam)                                                                                                             \
  X(_ZnwmRKSt9nothrow_t)                                                                                               \
  X(_ZnamRKSt9nothrow_t)                                                                                               \
  X(_ZnwmSt11align_val_t)                                                                                              \
  X(_ZnamSt11align_val_t)                                                                                              \
  X(_ZnwmSt11align_val_tRKSt9nothrow_t)                                                                                \
  X(_ZnamSt11align_val_tRKSt9nothrow_t)                                                                                \
  X(mallocx) X(tc_malloc) X(mi_malloc) X(mi_zalloc) X(mi_malloc_aligned) X(mi_zalloc_aligned)

// The first argument is the block.
#define FREEING(X)                                                                                                     \
  X(_ZdlPv)                                                                                                            \
  X(_ZdaPv)                                                                                                            \
  X(_ZdlPvm)                                                                                                           \
  X(_ZdaPvm)                                                                                                           \
  X(_ZdlPvRKSt9nothrow_t)                                                                                              \
  X(_ZdaPvRKSt9nothrow_t)                                                                                              \
  X(_ZdlPvSt11align_val_t)                                                                                             \
  X(_ZdaPvSt11align_val_t)                                                                                             \
  X(_ZdlPvmSt11align_val_t)                                                                                            \
  X(_ZdaPvmSt11align_val_t)                                                                                            \
  X(_ZdlPvSt11align_val_tRKSt9nothrow_t)                                                                               \
  X(_ZdaPvSt11align_val_tRKSt9nothrow_t)                                                                               \
  X(free_sized)                                                                                                        \
  X(free_aligned_sized)                                                                                                \
  X(cfree) X(dallocx) X(sdallocx) X(tc_free) X(tc_free_sized) X(mi_free) X(mi_free_size) X(mi_free_aligned)

// The first two are the block and its new size.
#define RESIZING(X) X(rallocx) X(reallocf) X(tc_realloc) X(mi_realloc) X(mi_realloc_aligned)

// The first two are a count and a size.
#define ZEROING(X) X(tc_calloc) X(mi_calloc)

// The result is a string.
#define COPYING(X) X(strdup) X(strndup) X(mi_strdup) X(mi_strndup)

typedef void *function(u64, u64, u64);

// `operator new` may throw, so this leaves nothing to be undone.
static __attribute__((noinline)) void *allocate_if_sampled(u64 size, u64 b, u64 c, function *allocate, void *caller) {
  int is_sample = is_sampled(size, caller);
  void *block = allocate(size, b, c);
  if (is_sample)
    note_block(block, size);
  return block;
}

static __attribute__((noinline)) void *release_if_sampled(u64 block, u64 b, u64 c, function *release) {
  note_free((void *)block);
  return release(block, b, c);
}

static char *note_string(char *copy, void *caller) {
  u64 size = 1;
  while (copy && copy[size - 1])
    size++;
  if (!passes(size) && is_sampled(size, caller))
    note_block(copy, size);
  return copy;
}

#define WRAPPER(name)                                                                                                  \
  static function *real_##name;                                                                                        \
  static void *wrap_##name(u64 a, u64 b, u64 c)

#define WRAP_ALLOCATING(name)                                                                                          \
  WRAPPER(name) { return passes(a) ? real_##name(a, b, c) : allocate_if_sampled(a, b, c, real_##name, CALLER); }
#define WRAP_FREEING(name)                                                                                             \
  WRAPPER(name) { return may_be_sampled((void *)a) ? release_if_sampled(a, b, c, real_##name) : real_##name(a, b, c); }
#define WRAP_RESIZING(name)                                                                                            \
  WRAPPER(name) {                                                                                                      \
    note_resize((void *)a, b);                                                                                         \
    return COUNTED(b, real_##name(a, b, c));                                                                           \
  }
#define WRAP_ZEROING(name)                                                                                             \
  WRAPPER(name) { return COUNTED(a * b, real_##name(a, b, c)); }
#define WRAP_COPYING(name)                                                                                             \
  WRAPPER(name) {                                                                                                      \
    thread.depth++;                                                                                                    \
    char *copy = real_##name(a, b, c);                                                                                 \
    thread.depth--;                                                                                                    \
    return note_string(copy, CALLER);                                                                                  \
  }

ALLOCATING(WRAP_ALLOCATING)
FREEING(WRAP_FREEING)
RESIZING(WRAP_RESIZING)
ZEROING(WRAP_ZEROING)
COPYING(WRAP_COPYING)

// The C libraries' own calls `realloc`.
WRAPPER(reallocarray) {
  u64 size;
  note_resize((void *)a, __builtin_mul_overflow(b, c, &size) ? -1 : size);
  return COUNTED(size, real_reallocarray(a, b, c));
}

#define ENTRY(name) {#name, wrap_##name, (void **)&real_##name},
static const struct redirection extensions[] = {ALLOCATING(ENTRY) FREEING(ENTRY) RESIZING(ENTRY) ZEROING(ENTRY)
                                                    COPYING(ENTRY) ENTRY(reallocarray)};

void wrap_extensions(const struct module *allocator) {
  redirect(allocator, extensions, sizeof extensions / sizeof *extensions);
}
