// Over-aligned locals beside a variable-length array: gcc gives the CFA and rbp as DWARF expressions.
#include "burn.h"

FRAME void inner(volatile char *a, volatile char *b) {
  BURN(1);
  sink += *a + *b;
}

FRAME void realigned(int size) {
  volatile char aligned[64] __attribute__((aligned(64))) = {0};
  volatile char array[size];
  array[0] = 1;
  inner(aligned, array);
}

FRAME void variable(int size) {
  volatile char array[size];
  array[0] = 1;
  realigned(size);
  sink += array[0];
}
int main(int argc, char **argv) { variable(100 * argc); }
