// Fills its callers' frames with words that mislead, captures a trace, and puts the frames back. It must not fault.
#include "callers.h"
#include <alloca.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>

__thread struct callers callers;
static uintptr_t *outermost;
static char *hole;
static long short_traces;

FRAME static void damage(void) {
  volatile uintptr_t here = 0;
  uintptr_t *first = (uintptr_t *)__builtin_dwarf_cfa();
  static uintptr_t saved[4096];
  static void *whole[MAX_FRAMES], *trace[MAX_FRAMES];
  int words = outermost - first, whole_count = unspool_backtrace(whole, MAX_FRAMES);
  REQUIRE(words > 0 && words < 4096);
  memcpy(saved, first, words * sizeof *saved);
  for (int round = 0; round < 20000; round++) {
    for (int changes = 1 + rand() % words; changes > 0; changes--) {
      uintptr_t choices[] = {(uintptr_t)whole[rand() % whole_count],
                             (uintptr_t)hole + rand() % 8192 - 64,
                             (uintptr_t)&here + rand() % 65536 - 4096,
                             (uintptr_t)&here - (rand() % 1024) * 16384,
                             (uintptr_t)rand() << 33 | rand(),
                             -(uintptr_t)(rand() % 64),
                             0};
      first[rand() % words] = choices[rand() % 7];
    }
    short_traces += unspool_backtrace(trace, MAX_FRAMES) < whole_count;
    memcpy(first, saved, words * sizeof *saved);
  }
}

// With `alloca`, the rule counts from the frame pointer.
FRAME static void with_frame_pointer(int depth);
FRAME static void without(int depth) { depth ? with_frame_pointer(depth - 1) : damage(); }
FRAME static void with_frame_pointer(int depth) {
  *(volatile char *)alloca(depth + 1) = 0;
  without(depth);
}

FRAME static void *run(void *argument) {
  outermost = (uintptr_t *)__builtin_dwarf_cfa();
  without(8);
  return NULL;
}

int main(void) {
  char *fiber_stack = mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  hole = fiber_stack + (1 << 20);
  mprotect(hole, 1 << 20, PROT_NONE);
  run(NULL);
  pthread_t thread;
  pthread_create(&thread, NULL, run, NULL);
  pthread_join(thread, NULL);
  ucontext_t own, fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = 1 << 20};
  fiber.uc_link = &own;
  makecontext(&fiber, (void (*)(void))run, 0);
  swapcontext(&own, &fiber);
  printf("%ld short traces\n", short_traces);
}
