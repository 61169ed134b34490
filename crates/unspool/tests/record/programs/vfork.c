// vfork keeps its return address in a register for as long as the kernel works on it.
#include "burn.h"

#include <sys/wait.h>

FRAME void spawn(void) {
  if (vfork() == 0)
    _exit(0);
  wait(NULL);
}

int main(void) { REPEAT(0.5, 10) spawn(); }
