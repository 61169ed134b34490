// cc -g -O2 print.c $(pkg-config --cflags --libs unspool)
#include <unspool.h>

static inline __attribute__((always_inline)) void where_am_i(void) {
  void *addresses[64];
  int count = unspool_backtrace(addresses, 64);
  unspool_print(addresses, count, 1);
}

int main(void) {
  unspool_install_crash_handler();
  where_am_i();
  return 0;
}
