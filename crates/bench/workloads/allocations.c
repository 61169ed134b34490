// Usage: allocations COUNT
// Does nothing but `malloc` and `free`, of 16 to 128 bytes, with 64 blocks live.
#include <stdlib.h>

int main(int count, char **arguments) {
  static void *volatile live[64];
  for (long left = atol(arguments[1]); left > 0; left--) {
    free(live[left % 64]);
    live[left % 64] = malloc(16 + left % 8 * 16);
  }
  return 0;
}
