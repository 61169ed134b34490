// The same work spread over COUNT processes, threads, libraries or mappings. Usage: scale KIND COUNT MILLISECONDS
// Each of them burns MILLISECONDS of CPU time. The libraries are copies of this file built with -DLIBRARY, named
// PROGRAM.N; the mappings are made once, and the time is burnt beside them.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void *burn(void *milliseconds) {
  static volatile unsigned long sink;
  struct timespec start, now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  do {
    for (int i = 0; i < 20000; i++)
      sink++;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < (long)milliseconds * 1000000);
  return NULL;
}

#ifndef LIBRARY
int main(int argc, char **argv) {
  if (argc < 4)
    return 2;
  void *milliseconds = (void *)atol(argv[3]);
  int self = open(argv[0], O_RDONLY);
  for (int i = 0; i < atoi(argv[2]); i++) {
    if (!strcmp(argv[1], "processes")) {
      if (fork() == 0)
        return execl(argv[0], argv[0], "threads", "1", argv[3], NULL);
      wait(NULL);
    } else if (!strcmp(argv[1], "threads")) {
      pthread_t thread;
      pthread_create(&thread, NULL, burn, milliseconds);
      pthread_join(thread, NULL);
    } else if (!strcmp(argv[1], "libraries")) {
      char path[4096];
      snprintf(path, sizeof path, "%s.%d", argv[0], i);
      ((void *(*)(void *))dlsym(dlopen(path, RTLD_NOW), "burn"))(milliseconds);
    } else if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) == MAP_FAILED) {
      return 1;
    }
  }
  if (!strcmp(argv[1], "mappings"))
    burn(milliseconds);
}
#endif
