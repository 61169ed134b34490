// Recurses as often as its argument says, with SIZE bytes of locals in each frame.
#include "burn.h"

FRAME void bottom(void) { BURN(1); }

FRAME void descend(int levels) {
  volatile char local[SIZE];
  local[0] = 1;
  if (levels > 1)
    descend(levels - 1);
  else
    bottom();
  sink += local[0];
}

int main(int argc, char **argv) { descend(atoi(argv[1])); }
