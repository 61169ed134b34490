// Has threads in known places until its standard input ends. Its argument is how many wait for the lock.
#include "../burn.h"

#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;
static volatile int is_done;

static inline __attribute__((always_inline)) void take_lock(void) {
  pthread_mutex_lock(&lock); // the lock
}

FRAME void *locker(void *unused) {
  pthread_barrier_wait(&started);
  take_lock(); // the inlined call
  pthread_mutex_unlock(&lock);
  return NULL;
}

// Any stop has epoll_wait fail with EINTR, unless whoever stopped the thread restarts it.
FRAME void *poller(void *unused) {
  struct epoll_event event;
  int descriptor = epoll_create1(0);
  pthread_barrier_wait(&started);
  REQUIRE(epoll_wait(descriptor, &event, 1, -1) >= 0);
  return NULL;
}

FRAME void spin(void) {
  pthread_barrier_wait(&started);
  while (!is_done)
    sink++;
}

FRAME void *spinner(void *unused) {
  spin();
  return NULL;
}

FRAME void in_handler(int number) {
  pthread_barrier_wait(&started);
  pause();
}

FRAME void *signalled(void *unused) {
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR1);
  return NULL;
}

FRAME void descend(int depth) {
  volatile char large[1000];
  large[0] = depth;
  if (depth > 0) {
    descend(depth - 1);
  } else {
    pthread_barrier_wait(&started);
    pause();
  }
  sink += large[0];
}

FRAME void *deep(void *unused) {
  descend(500);
  return NULL;
}

static void start(const char *name, void *(*routine)(void *)) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, routine, NULL) == 0 && pthread_setname_np(thread, name) == 0);
}

int main(int count, char **arguments) {
  int lockers = atoi(arguments[1]);
  pthread_barrier_init(&started, NULL, lockers + 5);
  pthread_mutex_lock(&lock);
  for (int i = 0; i < lockers; i++)
    start("locker", locker);
  start("poller", poller);
  start("spinner", spinner);
  start("red\033[31m\n", signalled);
  start("deep", deep);
  pthread_barrier_wait(&started);
  gate();
  is_done = 1;
}
