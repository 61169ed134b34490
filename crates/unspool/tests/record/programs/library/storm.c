// Captures from a timer's signal while threads allocate, and load and unload ./red.so and ./blue.so.
// Usage: storm CAPTURES. A trace that reaches its thread's root must have all the noted callers.
#include "callers.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

__thread struct callers callers;
static __thread void *root;
static long wanted, captures, cut, wrong;

static void on_tick(int number) {
  void *trace[MAX_FRAMES];
  int count = unspool_backtrace(trace, MAX_FRAMES);
  __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED);
  if (trace[count - 1] != root)
    __atomic_add_fetch(&cut, 1, __ATOMIC_RELAXED);
  else if (count_callers(trace, count) != callers.count)
    __atomic_add_fetch(&wrong, 1, __ATOMIC_RELAXED);
}

FRAME static void allocate(void) {
  ENTER;
  void *volatile blocks[64];
  for (int i = 0; i < 64; i++)
    blocks[i] = malloc(i % 16 ? 40 * i : 200000);
  for (int i = 0; i < 64; i++)
    free(blocks[i]);
}

FRAME static void through_library(const char *path) {
  ENTER;
  void *library = dlopen(path, RTLD_NOW);
  REQUIRE(library);
  ((void (*)(void (*)(void)))dlsym(library, "relay"))(allocate);
  dlclose(library);
}

FRAME static void *work(void *argument) {
  ENTER;
  void *trace[MAX_FRAMES];
  root = trace[unspool_backtrace(trace, MAX_FRAMES) - 1];
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
  event._sigev_un._tid = syscall(SYS_gettid);
  REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  timer_settime(timer, 0, &(struct itimerspec){.it_interval.tv_nsec = 251000, .it_value.tv_nsec = 251000}, NULL);
  for (int round = 0; round < 500; round++)
    through_library(rand() % 2 ? "./red.so" : "./blue.so");
  timer_delete(timer);
  return NULL;
}

int main(int count, char **arguments) {
  // A negative number is of seconds.
  wanted = atol(arguments[1]);
  time_t end = time(NULL) - wanted;
  signal(SIGPROF, on_tick);
  while (wanted > 0 ? captures < wanted : time(NULL) < end) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
      REQUIRE(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < 3; i++)
      pthread_join(threads[i], NULL);
  }
  printf("%ld captures, %ld cut, %ld wrong\n", captures, cut, wrong);
}
