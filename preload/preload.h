// The library that `--heap` preloads into a command. docs/heap.md says how it works.
//
// It is linked with no C library and uses only two names of the program's, `environ` and `dl_iterate_phdr`, so one
// build serves glibc and musl. It never allocates, takes no lock, keeps no descriptor, and leaves errno alone.
#pragma once
#include <elf.h>
#include <stddef.h>

#include "channel.h"

#define INLINE static inline __attribute__((always_inline))
#define EXPORT __attribute__((visibility("default")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CALLER __builtin_return_address(0)

#pragma GCC visibility push(hidden)

// ---- system.c ----

// Gives a negative errno on failure.
long system_call(long number, long a, long b, long c, long d, long e, long f);
// Null on failure. A negative descriptor asks for private zeroed memory.
void *map_memory(u64 bytes, int descriptor);
u64 monotonic_time(void);
int is_same_text(const char *a, const char *b);

// ---- modules.c ----

// The executable, or a library.
struct module {
  u64 bias, start, end;
  const Elf64_Phdr *segments;
  u32 segment_count;
  const Elf64_Dyn *dynamic;
};

// What `name` would be without this library: its first definition in a later module, which is put in `*owner`.
void *next_definition(const char *name, struct module *owner);
// Its first definition in any other module, the executable included.
void *first_definition(const char *name, struct module *owner);
void *definition_in(const struct module *module, const char *name);

// A function of the allocator that is to be wrapped.
struct redirection {
  const char *name;
  void *wrapper;
  void **real;
};
// Has all calls of those that `allocator` defines go to their wrappers, from the modules of now and of later.
void redirect(const struct module *allocator, const struct redirection *functions, u32 count);

// ---- report.c ----

// Finds unspool. False if there is nothing to record.
int open_channel(void);
int is_recording(void);
u64 sampling_interval(void);
// `what` is one of HEAP_*.
void report(u64 what, const void *address, u64 size, u64 weight);
void report_fork(void);

// ---- sampled.c ----

enum { GRANULE_BITS = 10, GRANULES = 1 << 20 };
// How many of the remembered addresses lie in each granule of memory, modulo GRANULES. Neighbours share a cache line,
// so this costs a `free` next to nothing.
extern u8 granule_counts[GRANULES];

INLINE u8 *count_of(const void *address) { return &granule_counts[((u64)address >> GRANULE_BITS) % GRANULES]; }

// False if there is no room.
int remember(const void *address);
// False if it was not remembered.
int forget(const void *address);

// ---- sampling.c ----

struct thread {
  // The bytes to go until the next sample. It starts at 0, which leads to `is_sampled`.
  u64 left;
  u64 random;
  // How many wrappers the thread is inside of. What an allocator asks of another is not the program's.
  u64 depth;
};
extern __thread struct thread thread __attribute__((tls_model("initial-exec")));

// True for nearly every allocation. For any other, `is_sampled` decides.
INLINE int passes(u64 size) {
  if (UNLIKELY(size >= thread.left))
    return 0;
  thread.left -= size;
  return 1;
}

int is_sampled(u64 size, const void *caller);
// Reports a sampled allocation.
void note_block(const void *block, u64 size);
u64 weight_of(u64 size);
void restart_sampling(void);

INLINE int may_be_sampled(const void *block) { return UNLIKELY(__atomic_load_n(count_of(block), __ATOMIC_RELAXED)); }

// This must come before the block is given back, or another thread could be seen to get it first.
INLINE void note_free(const void *block) {
  if (may_be_sampled(block) && forget(block))
    report(HEAP_FREED, block, 0, 0);
}

// The same for a block that is about to be resized. No address space has room for this many bytes, so it would stay.
INLINE void note_resize(const void *block, u64 size) {
  if (size < 1ull << 47)
    note_free(block);
}

// Evaluates `call`, which gives a block of `size` bytes or null. Whatever it allocates in turn is not counted again.
#define COUNTED(size, call)                                                                                            \
  ({                                                                                                                   \
    int is_sample_ = !passes(size) && is_sampled(size, CALLER);                                                        \
    thread.depth++;                                                                                                    \
    void *block_ = (call);                                                                                             \
    thread.depth--;                                                                                                    \
    if (UNLIKELY(is_sample_))                                                                                          \
      note_block(block_, size);                                                                                        \
    block_;                                                                                                            \
  })

// ---- start.c ----

// The functions that this library stands in front of.
struct real {
  void *(*malloc)(size_t);
  void (*free)(void *);
  void *(*calloc)(size_t, size_t);
  void *(*realloc)(void *, size_t);
  void *(*memalign)(size_t, size_t);
  void *(*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void **, size_t, size_t);
  void *(*valloc)(size_t);
  void *(*pvalloc)(size_t);
  void *(*mmap)(void *, size_t, int, int, int, long);
  void *(*mremap)(void *, size_t, size_t, int, void *);
  int (*munmap)(void *, size_t);
};
extern struct real real;

enum stage { NOT_STARTED, AWAITS_ENVIRONMENT, STARTED };
extern enum stage stage;
void start(void);

// Other libraries allocate before this one's constructor has run.
INLINE void prepare(void) {
  if (UNLIKELY(stage != STARTED))
    start();
}

// Whether this return address is in an allocator's own library.
int is_in_allocator(const void *caller);

// ---- extensions.c, python.c ----

void wrap_extensions(const struct module *allocator);
void wrap_python(void);

#pragma GCC visibility pop
