// A coroutine, whose stack starts with a return address that no call pushed.
#include "burn.h"

#include <ucontext.h>

FRAME void inner(void) { BURN(1); }
FRAME void coroutine(void) { inner(); }

int main(void) {
  static ucontext_t back, context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  context.uc_link = &back;
  makecontext(&context, coroutine, 0);
  swapcontext(&back, &context);
}
