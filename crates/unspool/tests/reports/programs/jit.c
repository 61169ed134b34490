// Spins in code that it has generated and listed in a perf map, and prints the map's path.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Counts its argument down to zero.
#ifdef __x86_64__
static const unsigned char code[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
static const unsigned code[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif

int main(void) {
  char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, page + sizeof code);

  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%lx 1000 replaced\n%lx %zx count down\n", (unsigned long)page, (unsigned long)page, sizeof code);
  fclose(map);
  puts(path);
  ((void (*)(long))page)(300000000);
}
