// Calls each of C's ways to allocate, from a function of its own. Of each ten blocks, three are never freed.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noipa))

static void *volatile sink;

static void use(void *block, int index) {
  if (!block)
    abort();
  sink = block;
  if (index >= 3)
    free(block);
}

#define TEN_TIMES(name, call)                                                                                          \
  SITE void name(void) {                                                                                               \
    for (int i = 0; i < 10; i++)                                                                                       \
      use(call, i);                                                                                                    \
  }

static void *aligned(size_t size) {
  void *block;
  return posix_memalign(&block, 64, size) ? NULL : block;
}

static char text[700];

TEN_TIMES(by_malloc, malloc(100))
TEN_TIMES(by_calloc, calloc(4, 50))
TEN_TIMES(by_memalign, memalign(64, 300))
TEN_TIMES(by_aligned_alloc, aligned_alloc(64, 448))
TEN_TIMES(by_posix_memalign, aligned(500))
TEN_TIMES(by_valloc, valloc(600))
TEN_TIMES(by_strdup, strdup(text))
TEN_TIMES(by_large, malloc(40 << 20))
TEN_TIMES(in_thread, malloc(1100))
TEN_TIMES(in_child, malloc(1200))
TEN_TIMES(after_exec, malloc(1300))

SITE void *before_resize(void) { return malloc(10); }

TEN_TIMES(by_realloc, realloc(before_resize(), 800))
TEN_TIMES(by_reallocarray, reallocarray(before_resize(), 9, 100))

// What fails is not counted, and what it was to resize stays.
SITE void in_vain(void) {
  volatile size_t too_much = SIZE_MAX / 2;
  sink = malloc(77);
  errno = 0;
  if (malloc(too_much) || errno != ENOMEM || realloc(sink, too_much) || calloc(too_much, 4))
    abort();
}

static char *map(size_t size, int protection) {
  return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

enum { MIB = 1 << 20 };

SITE void by_mmap(void) {
  munmap(map(2 * MIB, PROT_READ | PROT_WRITE), 2 * MIB);
  munmap(map(8 * MIB, PROT_READ | PROT_WRITE) + MIB, 3 * MIB);
  sink = map(64 * MIB, PROT_NONE);
}

SITE void by_mremap(char *old) { sink = mremap(old, MIB, 6 * MIB, MREMAP_MAYMOVE); }

static void *thread_main(void *unused) {
  in_thread();
  return NULL;
}

// Its parent's blocks are not its own, and a program that it replaces leaves nothing behind.
SITE void before_exec(char *program) {
  sink = malloc(1400);
  execl(program, program, "again", NULL);
}

int main(int count, char **arguments) {
  if (count > 1) {
    after_exec();
    return 0;
  }
  if (getenv("GATE") && (puts("ready") < 0 || fflush(stdout) || read(0, text, 1) < 0))
    return 1;
  memset(text, 'x', sizeof text - 1);
  by_malloc();
  by_calloc();
  by_memalign();
  by_aligned_alloc();
  by_posix_memalign();
  by_valloc();
  by_strdup();
  by_large();
  by_realloc();
  by_reallocarray();
  in_vain();
  by_mmap();
  by_mremap(map(MIB, PROT_READ | PROT_WRITE));
  pthread_t thread;
  pthread_create(&thread, NULL, thread_main, NULL);
  pthread_join(thread, NULL);
  if (fork() == 0) {
    in_child();
    _exit(0);
  }
  if (fork() == 0)
    before_exec(arguments[0]);
  while (wait(NULL) > 0) {
  }
  // What the program can see of its allocator.
  for (size_t size = 1; size < 100000; size *= 7)
    printf("%zu\n", malloc_usable_size(malloc(size)));
  return 0;
}
