// Waits in known places, and prints as JSON what its own clocks say of each. Usage: waits calm|storm|stand
//
// With `storm`, two threads pass a byte to and fro before each sleep. With `stand`, two threads wait for ever.
#include "burn.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

enum { ROUNDS = 12, ROUND_TRIPS = 3000 };

// In microseconds. The profiler may give a wait that has no stack the stack of one that is up to 2.5 times as long or
// as short. It never does that to a wait of 100 ms or more.
enum { SHORT_SLEEP = 20000, LONG_SLEEP = 120000, SLOW_ROUND_TRIP = SHORT_SLEEP * 2 / 5 };

// The time that the calls of a function took is at least what it measured itself, and at most what its caller did.
struct bounds {
  long least, most;
};

static struct bounds short_sleeps, long_sleeps, working;
static long slow_round_trips;
static int there[2], back[2];

static long microseconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long wall_time(void) { return microseconds(CLOCK_MONOTONIC); }
static long cpu_time(void) { return microseconds(CLOCK_THREAD_CPUTIME_ID); }

// The time for which this thread has been ready to run, and without a CPU.
static long ready_time(void) {
  long nanoseconds;
  FILE *file = fopen("/proc/thread-self/schedstat", "r");
  REQUIRE(file && fscanf(file, "%*d %ld", &nanoseconds) == 1);
  fclose(file);
  return nanoseconds / 1000;
}

static long switches(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

// Returns the time off the CPU, which is longer than was asked for by any wait for a CPU afterwards.
static long timed_sleep(long length) {
  long cpu_before = cpu_time();
  long wall_before = wall_time();
  usleep(length);
  long elapsed = wall_time() - wall_before;
  return elapsed - (cpu_time() - cpu_before);
}

FRAME void sleep_short(void) { short_sleeps.least += timed_sleep(SHORT_SLEEP); }
FRAME void sleep_long(void) { long_sleeps.least += timed_sleep(LONG_SLEEP); }

// The wall clock would also count time that a hypervisor took, in which the thread neither runs nor waits.
FRAME void work(void) {
  long before = cpu_time() + ready_time();
  BURN(0.5);
  working.least = cpu_time() + ready_time() - before;
}

// It is inlined so that `main` is the caller.
static inline __attribute__((always_inline)) void time_from_outside(void (*function)(void), struct bounds *bounds) {
  long before = wall_time();
  function();
  bounds->most += wall_time() - before;
}

FRAME void *echo(void *unused) {
  for (char byte; read(there[0], &byte, 1) == 1;)
    REQUIRE(write(back[1], &byte, 1) == 1);
  return NULL;
}

FRAME void storm(void) {
  long start = wall_time();
  for (int i = 0; i < ROUND_TRIPS; i++) {
    char byte = 0;
    REQUIRE(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    long end = wall_time();
    if (end - start >= SLOW_ROUND_TRIP)
      slow_round_trips += end - start;
    start = end;
  }
}

// On one CPU, each round trip takes two switches, and the pair runs at full speed whenever it runs at all.
static void start_echo_on_this_cpu(void) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  REQUIRE(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
  pthread_t thread;
  REQUIRE(pipe(there) == 0 && pipe(back) == 0 && pthread_create(&thread, NULL, echo, NULL) == 0);
}

// Its frame can be left only by the frame pointer, which the C library does not save.
FRAME void *stands(void *size) {
  volatile char room[(long)size];
  room[0] = 0;
  pause();
  return (void *)(long)room[0];
}

static void print_bounds(const char *name, struct bounds bounds) {
  printf("\"%s\": {\"least\": %ld, \"most\": %ld}, ", name, bounds.least, bounds.most);
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  if (!strcmp(how, "stand")) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, stands, (void *)100) == 0);
    REQUIRE(write(1, "ready\n", 6) == 6);
    stands((void *)100);
  }

  long earlier_switches = switches();
  int is_stormy = !strcmp(how, "storm");
  if (is_stormy)
    start_echo_on_this_cpu();
  for (int round = 0; round < ROUNDS; round++) {
    if (is_stormy)
      storm();
    time_from_outside(sleep_short, &short_sleeps);
    if (is_stormy)
      storm();
    time_from_outside(sleep_long, &long_sleeps);
  }
  time_from_outside(work, &working);

  printf("{");
  print_bounds("sleep_short", short_sleeps);
  print_bounds("sleep_long", long_sleeps);
  print_bounds("work", working);
  printf("\"long_sleep_requested\": %d, \"slow_round_trips\": %ld, \"switches\": %ld}\n", ROUNDS * LONG_SLEEP,
         slow_round_trips, switches() - earlier_switches);
}
