// Executes a copy of its argument that no path leads to.
#include "burn.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

int main(int argc, char **argv) {
  int copy = memfd_create("copy", MFD_CLOEXEC);
  REQUIRE(sendfile(copy, open(argv[1], O_RDONLY | O_CLOEXEC), NULL, 1 << 30) > 0);
  REQUIRE(fexecve(copy, argv + 1, environ) == 0);
}
