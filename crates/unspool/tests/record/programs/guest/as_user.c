// Runs a command as nobody, with the capabilities whose numbers come first. Usage: as_user [NUMBER]... COMMAND...
#include "../burn.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { NOBODY = 65534 };

int main(int argc, char **argv) {
  REQUIRE(prctl(PR_SET_KEEPCAPS, 1) == 0);
  REQUIRE(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
  struct __user_cap_data_struct sets[2] = {0};
  char **command = argv + 1;
  for (; atoi(*command); command++) {
    int capability = atoi(*command);
    sets[CAP_TO_INDEX(capability)].permitted |= CAP_TO_MASK(capability);
    sets[CAP_TO_INDEX(capability)].inheritable |= CAP_TO_MASK(capability);
  }
  REQUIRE(!syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, sets));
  for (char **number = argv + 1; number < command; number++)
    REQUIRE(!prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, atoi(*number), 0, 0));
  REQUIRE(!execvp(*command, command));
}
