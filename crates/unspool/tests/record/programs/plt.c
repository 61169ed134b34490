// Calls a tiny function of libc, so that much of the time goes to its PLT stub or, with LD_BIND_NOT, to the resolver.
#include "burn.h"

#ifdef __x86_64__
// A processor takes an interrupt either at the instruction that it is waiting for, or just after it. A stub can be one
// jump, which would hardly ever be seen, so both the stub and the pointer to it are evicted from the caches.
static _Alignas(64) long (*stub)(long);

#define CALL_LABS(number)                                                                                              \
  ({                                                                                                                   \
    __asm__("lea labs@PLT(%%rip), %0" : "=r"(stub));                                                                   \
    __asm__ volatile("clflush %0; clflush (%1); mfence" : "+m"(stub) : "r"(stub));                                     \
    stub(number);                                                                                                      \
  })
#else
#define CALL_LABS labs
#endif

static int always_resolves;

FRAME void caller(int batch) { REPEAT(1, batch) sink = always_resolves ? labs(i_) : CALL_LABS(i_); }
FRAME void outer(int batch) { caller(batch); }

int main(void) {
  always_resolves = getenv("LD_BIND_NOT") != NULL;
  outer(always_resolves ? 500 : 20000);
}
