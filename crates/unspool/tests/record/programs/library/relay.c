// A library whose builds have the same code at the same addresses, but for the frame size SIZE.
#include "callers.h"

FRAME void relay(void (*callback)(void)) {
  ENTER;
  volatile char local[SIZE];
  local[0] = 1;
  callback();
  sink += local[0];
}

#ifdef RESOLVER
// The dynamic linker runs this while it binds `pick` lazily, with its own frame's CFA in rbx.
extern void check(void);
static void picked(void) {}
static void (*resolve(void))(void) {
  check();
  return picked;
}
void pick(void) __attribute__((ifunc("resolve")));
#endif
