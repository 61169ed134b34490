// Usage: traffic ROUNDS
// Each round allocates 1 MiB at each of three sites, in blocks of very different sizes, and leaks 1% of that much.
// Half-way through, a spike of 256 MiB comes and goes.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SITE __attribute__((noipa))

static void *volatile sink;

static inline void churn(size_t size) {
  for (size_t done = 0; done < 1 << 20; done += size)
    free(sink = malloc(size));
}

SITE void small(void) { churn(128); }
SITE void medium(void) { churn(8 << 10); }
SITE void large(void) { churn(512 << 10); }

SITE void leak(void) {
  for (int i = 0; i < 30; i++)
    sink = malloc(1024);
}

SITE void spike(void) { free(sink = malloc(256 << 20)); }

int main(int count, char **arguments) {
  char byte;
  if (getenv("GATE") && (puts("ready") < 0 || fflush(stdout) || read(0, &byte, 1) < 0))
    return 1;
  long rounds = atol(arguments[1]);
  for (long round = 0; round < rounds; round++) {
    small();
    medium();
    large();
    leak();
    if (round == rounds / 2)
      spike();
  }
  return 0;
}
