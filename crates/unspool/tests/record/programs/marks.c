// Makes known numbers of system calls, and fires a USDT probe in two places, but only while that is attached.
#define _SDT_HAS_SEMAPHORES 1
#include "burn.h"

#include <sys/sdt.h>
#include <sys/syscall.h>

volatile unsigned short shop_sold_semaphore __attribute__((section(".probes")));

static inline __attribute__((always_inline)) void sell(int count) {
  for (int i = 0; i < count; i++)
    if (shop_sold_semaphore)
      DTRACE_PROBE(shop, sold);
}

FRAME void online(void) { sell(30); }
FRAME void in_store(void) { sell(12); }

FRAME void asks(int count) {
  for (int i = 0; i < count; i++)
    syscall(SYS_getsid, 0);
}

FRAME void often(void) { asks(50); }
FRAME void seldom(void) { asks(5); }
FRAME void replace(void) { execlp("true", "true", NULL); }

int main(void) {
  gate();
  online();
  in_store();
  often();
  seldom();
  BURN(0.2);
  replace();
}
