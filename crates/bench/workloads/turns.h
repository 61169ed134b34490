// Runs a workload for some seconds, and prints how many units of work it did.
// With TURN=I/N, it works only in every Nth turn of the clock, and prints the units per turn. N copies then share
// whatever disturbs the machine.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const double TURN_SECONDS = 0.02;

// The workload counts `units`, and returns once `now()` has reached `end`.
static unsigned long units;
static double end;
static inline __attribute__((always_inline)) void work(char **argv);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// This and `work` are inlined, so that they add no frame to the stacks.
static inline __attribute__((always_inline)) void work_for(double seconds, char **argv) {
  double last = now() + seconds;
  int own = 0, turns = 1, taken = 0;
  if (!getenv("TURN") || sscanf(getenv("TURN"), "%d/%d", &own, &turns) != 2) {
    end = last;
    work(argv);
    printf("%lu\n", units);
    return;
  }
  for (long turn = ((long)(now() / TURN_SECONDS) / turns + 1) * turns + own; now() < last; turn += turns) {
    end = (turn + 1) * TURN_SECONDS;
    double wait = turn * TURN_SECONDS - now();
    usleep(wait > 0 ? wait * 1e6 : 0);
    work(argv);
    taken++;
  }
  printf("%f\n", (double)units / taken);
}
