// Two threads outlive the main thread, which empties /proc/PID/maps and /proc/PID/exe.
#include "burn.h"

#include <pthread.h>

static pthread_t main_thread;

FRAME void inner(void) { BURN(0.5); }
FRAME void *second(void *unused) {
  inner();
  return NULL;
}

FRAME void *first(void *unused) {
  pthread_t thread;
  pthread_join(main_thread, NULL);
  gate();
  pthread_create(&thread, NULL, second, NULL);
  inner();
  return NULL;
}

int main(void) {
  pthread_t thread;
  main_thread = pthread_self();
  pthread_create(&thread, NULL, first, NULL);
  pthread_exit(NULL);
}
