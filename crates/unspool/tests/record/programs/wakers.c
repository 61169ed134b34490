// Waits for a lock, a timer, a socket, another process and a CPU. Prints how many microseconds the scheduler says that
// the thread `crowded` was ready without running.
#include "burn.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/prctl.h>

enum { MICROSECONDS = 100000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_held;
static int listener;

FRAME void slow_update(void) {
  pthread_mutex_lock(&lock);
  sem_post(&is_held);
  usleep(MICROSECONDS);
  pthread_mutex_unlock(&lock);
}

FRAME void reply(void) {
  int connection = accept(listener, NULL, NULL);
  usleep(MICROSECONDS);
  REQUIRE(write(connection, "x", 1) == 1);
}

FRAME void crowd(void) { BURN(0.2); }

struct job {
  const char *name;
  void (*work)(void);
};

FRAME void *run(void *argument) {
  struct job *job = argument;
  prctl(PR_SET_NAME, job->name);
  job->work();
  return NULL;
}

static pthread_t start(struct job *job) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, run, job) == 0);
  return thread;
}

FRAME void take_lock(void) { pthread_mutex_lock(&lock); }
FRAME void nap(void) { usleep(MICROSECONDS); }
FRAME void read_input(void) { gate(); }

FRAME void fetch(int connection) {
  char byte;
  REQUIRE(read(connection, &byte, 1) == 1);
}

FRAME void crowd_and_tell(void) {
  crowd();
  unsigned long running, ready;
  REQUIRE(fscanf(fopen("/proc/thread-self/schedstat", "r"), "%lu %lu", &running, &ready) == 2);
  printf("%lu\n", ready / 1000);
}

int main(void) {
  read_input();
  sem_init(&is_held, 0, 0);
  start(&(struct job){"holder", slow_update});
  sem_wait(&is_held);
  take_lock();
  nap();

  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  listener = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(!bind(listener, &address, size) && !listen(listener, 1) && !getsockname(listener, &address, &size));
  start(&(struct job){"server", reply});
  int connection = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(connect(connection, &address, size) == 0);
  fetch(connection);

  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  pthread_t rival = start(&(struct job){"rival", crowd});
  pthread_join(start(&(struct job){"crowded", crowd_and_tell}), NULL);
  pthread_join(rival, NULL);
}
