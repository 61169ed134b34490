// Makes known numbers of calls and page faults, from threads and from a child.
#include "burn.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define REPEATED(name, times)                                                                                          \
  FRAME void *name(void *unused) {                                                                                     \
    for (int i = 0; i < times; i++)                                                                                    \
      probed();                                                                                                        \
    return NULL;                                                                                                       \
  }

FRAME void probed(void) { sink++; }
REPEATED(often, CALLS)
REPEATED(in_thread, 300)
REPEATED(in_child, 7)

FRAME void touch(int pages) {
  long size = sysconf(_SC_PAGESIZE);
  volatile char *start = mmap(NULL, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(start != MAP_FAILED);
  madvise((void *)start, pages * size, MADV_NOHUGEPAGE);
  for (int page = 0; page < pages; page++)
    start[page * size] = 1;
}

int main(void) {
  gate();
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, in_thread, NULL) == 0);
  often(NULL);
  pthread_join(thread, NULL);
  touch(400);
  if (fork() == 0) {
    in_child(NULL);
    _exit(0);
  }
  wait(NULL);
}
