// A child that never calls exec, and so never maps anything of its own.
#include "burn.h"

#include <sys/wait.h>

FRAME void inner(void) { BURN(1); }
FRAME void in_child(void) { inner(); }

int main(void) {
  gate();
  if (fork() == 0)
    in_child();
  else
    wait(NULL);
}
