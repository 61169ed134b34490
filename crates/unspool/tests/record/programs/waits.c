// Waits in known places, and prints how many microseconds it spent in each by its own clock.
#include "burn.h"

#include <pthread.h>

static long spent[2];

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

#define TIMED(index, call) (spent[index] -= now(), call, spent[index] += now())

FRAME void sleep_short(void) { usleep(10000); }
FRAME void sleep_long(void) { usleep(30000); }
FRAME void work(void) { BURN(0.5); }

static int there[2], back[2];

FRAME void *echo(void *unused) {
  for (char byte; read(there[0], &byte, 1) == 1;)
    REQUIRE(write(back[1], &byte, 1) == 1);
  return NULL;
}

FRAME void storm(void) {
  for (int i = 0; i < 3000; i++) {
    char byte = 0;
    REQUIRE(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
  }
}

// Its frame can be left only by the frame pointer, which the C library does not save.
FRAME void *stands(void *size) {
  volatile char room[(long)size];
  room[0] = 0;
  pause();
  return (void *)(long)room[0];
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  pthread_t other;
  if (!strcmp(how, "stand")) {
    REQUIRE(pthread_create(&other, NULL, stands, (void *)100) == 0);
    usleep(50000);
    REQUIRE(write(1, "ready\n", 6) == 6);
    stands((void *)100);
  }
  int is_stormy = !strcmp(how, "storm");
  if (is_stormy)
    REQUIRE(pipe(there) == 0 && pipe(back) == 0 && pthread_create(&other, NULL, echo, NULL) == 0);
  for (int round = 0; round < 25; round++) {
    if (is_stormy)
      storm();
    TIMED(0, sleep_short());
    TIMED(1, sleep_long());
  }
  long before = now();
  work();
  printf("%ld %ld %ld\n", spent[0], spent[1], now() - before);
}
