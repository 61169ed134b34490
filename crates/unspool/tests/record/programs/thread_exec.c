// A thread other than the main one works, and then executes the arguments.
#include "burn.h"

#include <pthread.h>

FRAME void before_exec(void) { BURN(0.5); }

FRAME void *worker(void *arguments) {
  char **words = arguments;
  before_exec();
  REQUIRE(execv(words[0], words) == 0);
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  gate();
  pthread_create(&thread, NULL, worker, argv + 1);
  pause();
}
