// Recurses through many segments of a split stack, to two depths in turn.
#include "burn.h"

#include <pthread.h>

FRAME void spin(void) {
  for (int i = 0; i < 2000000; i++)
    sink++;
}

FRAME void down(int levels) {
  volatile char room[6000];
  room[0] = levels;
  if (levels)
    down(levels - 1);
  else
    spin();
  sink += room[0];
}

FRAME void shallow(void) { down(2); }
FRAME void deep(void) { down(59); }

FRAME void *work(void *unused) {
  REPEAT(0.5, 1) {
    deep();
    shallow();
  }
  return NULL;
}

int main(void) {
  pthread_t thread;
  work(NULL);
  REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
