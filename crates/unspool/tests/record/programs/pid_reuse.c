// Gives pid 500 to ./red, to a plain fork and to ./blue in turn. Run it in a pid namespace of its own.
#include "burn.h"

#include <sys/wait.h>

FRAME void forked(void) { BURN(0.5); }

FRAME void as_pid_500(const char *program) {
  // Another task of the namespace can take the pid first.
  pid_t child;
  do {
    FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
    REQUIRE(last && fputs("499", last) >= 0 && fclose(last) == 0);
    child = fork();
    if (child == 0) {
      if (getpid() == 500 && program)
        REQUIRE(execl(program, program, NULL) == 0);
      if (getpid() == 500)
        forked();
      _exit(0);
    }
    wait(NULL);
  } while (child != 500);
}

int main(void) {
  REQUIRE(getppid() == 1);
  as_pid_500("./red");
  as_pid_500(NULL);
  as_pid_500("./blue");
}
