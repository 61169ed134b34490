// As many processes as the argument says, each of which burns a hundredth of $BURN_SECONDS.
#include "burn.h"

#include <sys/wait.h>

FRAME void brief(void) { BURN(0.01); }
FRAME void child(void) { brief(); }

int main(int argc, char **argv) {
  if (argc == 1) {
    child();
    return 0;
  }
  for (int i = 0; i < atoi(argv[1]); i++) {
    if (fork() == 0)
      REQUIRE(execl(argv[0], argv[0], NULL) == 0);
    wait(NULL);
  }
}
