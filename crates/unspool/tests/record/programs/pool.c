// Six threads take turns with one lock, which they hold three times as long in one function as in the other.
#include "burn.h"

#include <pthread.h>
#include <sys/prctl.h>

enum { THREADS = 6, ROUNDS = 4, MICROSECONDS = 4000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void hold_long(void) {
  usleep(3 * MICROSECONDS);
  pthread_mutex_unlock(&lock);
}

FRAME void hold_short(void) {
  usleep(MICROSECONDS);
  pthread_mutex_unlock(&lock);
}

FRAME void take_turn(void) { pthread_mutex_lock(&lock); }

FRAME void *work(void *number) {
  char name[16];
  snprintf(name, sizeof name, "pool-%d", (int)(long)number);
  prctl(PR_SET_NAME, name);
  for (int round = 0; round < ROUNDS; round++) {
    take_turn();
    if ((long)number % 2)
      hold_long();
    else
      hold_short();
    // Without this, it would take the lock again before the thread that it woke.
    usleep(MICROSECONDS);
  }
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++)
    REQUIRE(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
}
