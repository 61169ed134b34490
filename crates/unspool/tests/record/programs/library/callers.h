// Each function that has ENTER notes where it will return to. That is the truth for a trace, with no unwinding in it.
#pragma once
#include "../burn.h"
#include <unspool.h>

enum { MAX_FRAMES = 512 };

struct callers {
  void *volatile addresses[MAX_FRAMES];
  volatile int count;
};

// A library that a test loads has the program's.
extern __thread struct callers callers __attribute__((tls_model("initial-exec")));

static inline void leave(int *count) { callers.count = *count; }

#define ENTER                                                                                                          \
  __attribute__((cleanup(leave))) int count_ = callers.count;                                                          \
  callers.addresses[count_] = __builtin_return_address(0);                                                             \
  callers.count = count_ + 1

// How many of the noted callers a trace has, in their order. Other frames may lie between them.
static inline int count_callers(void *const *trace, int count) {
  int found = 0;
  for (int i = 0; i < count && found < callers.count; i++)
    found += trace[i] == callers.addresses[callers.count - 1 - found];
  return found;
}
