// Works under the name of its first argument, and then under that of its second.
#include "burn.h"

#include <sys/prctl.h>

FRAME void early(void) { BURN(0.5); }
FRAME void late(void) { BURN(0.5); }

int main(int argc, char **argv) {
  prctl(PR_SET_NAME, argv[1]);
  early();
  prctl(PR_SET_NAME, argv[2]);
  late();
}
