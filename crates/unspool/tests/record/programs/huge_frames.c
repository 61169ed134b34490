// Frame sizes that do not fit 16 bits, with untouched pages in them.
#include "burn.h"

FRAME void inner(void) { BURN(1); }
FRAME void forty_kib(void) {
  volatile char local[40 << 10];
  local[0] = 1;
  inner();
  sink += local[0];
}
FRAME void two_mib(void) {
  volatile char local[2 << 20];
  local[0] = 1;
  forty_kib();
  sink += local[0];
}

int main(void) { two_mib(); }
