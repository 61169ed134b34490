// Finds the program's allocator, and unspool.
#include "preload.h"

extern char **environ;

// `free` is too hot to check whether this library has started.
static void free_at_start(void *block) {
  start();
  real.free(block);
}

struct real real = {.free = free_at_start};
enum stage stage;

// The library that has `malloc`. It is left empty for the C library, whose other functions are callers like any others.
static struct module allocator;

int is_in_allocator(const void *caller) { return (u64)caller - allocator.start < allocator.end - allocator.start; }

static void find_functions(void) {
  struct module owner;
  real.malloc = next_definition("malloc", &owner);
  if (!definition_in(&owner, "__libc_start_main"))
    allocator = owner;
#define FIND(name) real.name = next_definition(#name, NULL)
  FIND(free);
  FIND(calloc);
  FIND(realloc);
  FIND(memalign);
  FIND(aligned_alloc);
  FIND(posix_memalign);
  FIND(valloc);
  FIND(pvalloc);
  FIND(mmap);
  FIND(mremap);
  FIND(munmap);
}

void start(void) {
  if (stage == NOT_STARTED)
    find_functions();
  stage = environ ? STARTED : AWAITS_ENVIRONMENT;
  if (!environ || !open_channel())
    return;
  report(MESSAGE_STARTED, NULL, 0, 0);
  if (allocator.end)
    wrap_extensions(&allocator);
}

static void after_fork(void) {
  restart_sampling();
  report_fork();
}

__attribute__((constructor)) static void construct(void) {
  prepare();
  stage = STARTED;
  if (!is_recording())
    return;
  wrap_python();
  // glibc exports only the first, and musl only the second, which ignores the last argument.
  int (*at_fork)(void *, void *, void (*)(void), void *) = next_definition("__register_atfork", NULL);
  if (!at_fork)
    at_fork = next_definition("pthread_atfork", NULL);
  thread.depth++;
  if (at_fork)
    at_fork(NULL, NULL, after_fork, NULL);
  thread.depth--;
}

// AddressSanitizer refuses to run behind a preloaded library, lest that keep `malloc` from it. This one does not.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
