// A 32-bit program that needs no 32-bit libc.
static volatile unsigned sink;

__attribute__((noipa)) void inner(void) {
  enum { CLOCK_GETTIME = 265, THREAD_CPU_TIME = 3 };
  struct {
    long seconds, nanoseconds;
  } used = {0, 0};
  while (used.seconds * 1000 + used.nanoseconds / 1000000 < MILLISECONDS) {
    for (int i = 0; i < 200000; i++)
      sink++;
    int call = CLOCK_GETTIME;
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(THREAD_CPU_TIME), "c"(&used) : "memory");
  }
}

void _start(void) {
  enum { EXIT = 1 };
  inner();
  __asm__ volatile("int $0x80" : : "a"(EXIT), "b"(0));
}
