// What a C library would provide. The program's own may be interposed, allocate, or set errno.
#include <asm/unistd.h>
#include <linux/mman.h>
#include <linux/time.h>

#include "preload.h"

long system_call(long number, long a, long b, long c, long d, long e, long f) {
#ifdef ARCH_aarch64
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#else
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
#endif
}

void *map_memory(u64 bytes, int descriptor) {
  long flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  long address = system_call(__NR_mmap, 0, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  return address < 0 ? NULL : (void *)address;
}

u64 monotonic_time(void) {
  struct __kernel_timespec now = {0};
  system_call(__NR_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0, 0, 0);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

int is_same_text(const char *a, const char *b) {
  while (*a && *a == *b) {
    a++;
    b++;
  }
  return *a == *b;
}
