// The sample lands in the kernel: user frames come from the saved registers, kernel frames follow.
#include "burn.h"

#include <fcntl.h>
#include <unistd.h>

static char buffer[1 << 20];
FRAME void reader(int fd) { REPEAT(1, 20) sink += read(fd, buffer, sizeof buffer); }
int main(void) { reader(open("/dev/zero", O_RDONLY)); }
