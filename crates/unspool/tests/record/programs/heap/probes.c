// An allocator with OpenTelemetry's probes, made by SystemTap's own header. Its blocks are only numbers.
//
// It takes commands from its input: `k` keeps 100 blocks, `h` holds 100, `r` releases those, `f` floods the profiler
// with frees of blocks that it never saw, and `c` has a child go on. It answers each with a line.
#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noipa))

volatile unsigned short otel_memory_alloc_semaphore __attribute__((section(".probes")));
volatile unsigned short otel_memory_free_semaphore __attribute__((section(".probes")));

SITE void allocate(unsigned long address, unsigned size) {
  if (otel_memory_alloc_semaphore)
    DTRACE_PROBE3(otel_memory, alloc, address, size, 4096);
}

SITE void release(unsigned long address) {
  if (otel_memory_free_semaphore)
    DTRACE_PROBE1(otel_memory, free, address);
}

SITE void keeps(void) {
  static unsigned long next = 1ul << 40;
  for (int i = 0; i < 100; i++)
    allocate(next += 64, 64);
}

SITE void holds(void) {
  for (int i = 1; i <= 100; i++)
    allocate(i * 1024, 1024);
}

int main(void) {
  printf("ready\n");
  for (char command; !fflush(stdout) && read(0, &command, 1) == 1;) {
    if (command == 'k')
      keeps();
    if (command == 'h')
      holds();
    for (int i = 1; command == 'r' && i <= 100; i++)
      release(i * 1024);
    for (int i = 0; command == 'f' && i < 200000; i++)
      release(1);
    if (command == 'c' && fork())
      return wait(NULL) < 0;
    printf("did %c\n", command);
  }
  return 0;
}
