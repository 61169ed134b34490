// A plain call chain.
#include "burn.h"

FRAME void inner(void) { BURN(1); }
FRAME void middle(void) { inner(); }
FRAME void outer(void) { middle(); }

int main(void) {
  gate();
  outer();
}
