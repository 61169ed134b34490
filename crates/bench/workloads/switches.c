// For two seconds, either passes a byte between two threads or calls a function. Prints the microseconds of one turn.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void *echo(void *unused) {
  for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
    ;
  return unused;
}

__attribute__((noipa)) void probed(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
  int switches = argc > 1 && !strcmp(argv[1], "switches");
  pthread_t other;
  if (pipe(there) || pipe(back) || pthread_create(&other, NULL, echo, NULL))
    return 1;
  long turns = 0;
  double start = now();
  for (char byte = 0; turns % 256 || now() < start + 2e6; turns++) {
    if (!switches)
      probed();
    else if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
      return 1;
  }
  printf("%f\n", (now() - start) / turns / (1 + switches));
}
