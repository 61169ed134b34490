// The time is spent in the vDSO, which has no file.
#include "burn.h"

FRAME void caller(void) {
  struct timespec now;
  REPEAT(1, 5000) clock_gettime(CLOCK_MONOTONIC, &now);
}
FRAME void outer(void) { caller(); }
int main(void) { outer(); }
