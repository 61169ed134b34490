// A call is its function's last instruction, so the return address lies in the next function.
#include "burn.h"

FRAME __attribute__((noreturn)) void never_returns(volatile char *local) {
  BURN(1);
  _exit(*local);
}
FRAME void ends_in_call(void) {
  volatile char local[200] = {0};
  never_returns(local);
}
FRAME void neighbour(void) { sink++; }
int main(void) {
  neighbour();
  ends_in_call();
}
