// Call stacks of a chosen shape. Usage: stacks SHAPE DEPTH SECONDS [cold]
//   chain   DEPTH distinct functions, always the same
//   random  DEPTH functions drawn from 512, anew every few microseconds
//   large   DEPTH frames of 64 KiB
//   storm   processes that fork, exec and run a chain for 2 ms
// With `cold`, the leaf streams through more memory than any cache holds.
#include "turns.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FUNCTIONS = 512, COLD_BYTES = 256 << 20, LINE = 64 };

typedef unsigned long Function(unsigned depth);
static Function *const functions[FUNCTIONS];
static int is_random;
static volatile char *cold;
static volatile unsigned long sink;
static unsigned long seed = 88172645463325252ul;

static __attribute__((noipa)) unsigned long leaf(void) {
  static unsigned long position;
  do {
    for (int i = 0; i < 4096; i++)
      if (cold)
        cold[position = (position + LINE) % COLD_BYTES]++;
      else
        sink += i;
  } while (++units % 16 ? !is_random : now() < end && !is_random);
  return units;
}

static inline unsigned next(unsigned depth) {
  if (!is_random)
    return depth % FUNCTIONS;
  seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
  return seed % FUNCTIONS;
}

// Frames of 32 to 150 bytes, which keep values in callee-saved registers as real code does.
#define DEFINE(n)                                                                                                      \
  static __attribute__((noipa)) unsigned long f##n(unsigned depth) {                                                   \
    volatile char local[8 + n * 37 % 112];                                                                             \
    unsigned long a = sink, b = n % 2 ? sink : 0;                                                                      \
    local[0] = depth;                                                                                                  \
    return (depth > 1 ? functions[next(depth)](depth - 1) : leaf()) * a + b + local[0];                                \
  }
#define LIST(n) f##n,
#define EIGHT(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define SIXTY_FOUR(each, n)                                                                                            \
  EIGHT(each, n##0)                                                                                                    \
  EIGHT(each, n##1)                                                                                                    \
  EIGHT(each, n##2) EIGHT(each, n##3) EIGHT(each, n##4) EIGHT(each, n##5) EIGHT(each, n##6) EIGHT(each, n##7)
#define ALL(each)                                                                                                      \
  SIXTY_FOUR(each, 1)                                                                                                  \
  SIXTY_FOUR(each, 2)                                                                                                  \
  SIXTY_FOUR(each, 3)                                                                                                  \
  SIXTY_FOUR(each, 4) SIXTY_FOUR(each, 5) SIXTY_FOUR(each, 6) SIXTY_FOUR(each, 7) SIXTY_FOUR(each, 8)

ALL(DEFINE)
static Function *const functions[FUNCTIONS] = {ALL(LIST)};

static __attribute__((noipa)) unsigned long large(unsigned depth) {
  volatile char local[64 << 10];
  local[0] = depth;
  return (depth > 1 ? large(depth - 1) : leaf()) + local[0];
}

static inline __attribute__((always_inline)) void work(char **argv) {
  unsigned depth = atoi(argv[2]);
  while (now() < end) {
    if (strcmp(argv[1], "storm")) {
      sink = strcmp(argv[1], "large") ? functions[1](depth) : large(depth);
    } else if (fork() == 0) {
      close(STDOUT_FILENO);
      execl(argv[0], argv[0], "chain", argv[2], "0.002", NULL);
      _exit(1);
    } else {
      wait(NULL);
      units++;
    }
  }
}

int main(int argc, char **argv) {
  if (argc < 4)
    return 2;
  is_random = !strcmp(argv[1], "random");
  cold = argc > 4 ? memset(malloc(COLD_BYTES), 1, COLD_BYTES) : NULL;
  work_for(atof(argv[3]), argv);
}
