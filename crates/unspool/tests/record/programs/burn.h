// Shared by the programs: burn a known amount of CPU time under a known stack.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// A function that keeps its own frame and its own name.
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), exit(99)))

static volatile unsigned long sink;

// The thread's CPU time as the scheduler's ticks have counted it. Linux calls this clock CPUCLOCK_PROF.
//
// An emulator that its host does not run misses timer interrupts, though its clock goes on. The usual clock counts that
// as CPU time, in which no profiler could take a sample. This one does not, so the guests set $BURN_IN_TICKS.
enum { CLOCK_THREAD_TICKS = -4 };

// The thread's CPU time, in units of $BURN_SECONDS. The tests ignore this frame and all that it calls.
FRAME __attribute__((visibility("protected"))) double burn_clock(void) {
  // The unit is parsed once: musl does that in a frame so large that perf's copy of the stack ends inside it.
  static double unit;
  if (unit == 0)
    unit = atof(getenv("BURN_SECONDS"));
  struct timespec now;
  clock_gettime(getenv("BURN_IN_TICKS") ? CLOCK_THREAD_TICKS : CLOCK_THREAD_CPUTIME_ID, &now);
  return (now.tv_sec + now.tv_nsec * 1e-9) / unit;
}

// Repeats the next statement, `batch` times between clock reads, for `share` of $BURN_SECONDS.
#define REPEAT(share, batch)                                                                                           \
  for (double end_ = burn_clock() + (share); burn_clock() < end_;)                                                     \
    for (int i_ = 0; i_ < (batch); i_++)

#define BURN(share) REPEAT(share, 200000) sink++

// With $GATE set, says "ready" and waits for the end of standard input, so that a profiler can attach.
static inline void gate(void) {
  char byte;
  if (getenv("GATE"))
    REQUIRE(write(1, "ready\n", 6) == 6 && read(0, &byte, 1) == 0);
}
