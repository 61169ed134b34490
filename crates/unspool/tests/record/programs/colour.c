// A program or library whose builds differ in the name NAME and the frame size SIZE, and so cannot stand in for each
// other.
#include "burn.h"

#define JOIN(a, b) a##b
#define INNER(name) JOIN(name, _inner)

static void INNER(NAME)(double share);

FRAME void NAME(double share) {
  volatile char local[SIZE];
  local[0] = 1;
  INNER(NAME)(share);
  sink += local[0];
}
static FRAME void INNER(NAME)(double share) { BURN(share); }

int main(void) {
  gate();
  NAME(0.5);
}
