// Has an io_uring worker, a thread of this process that never leaves the kernel, read from /dev/zero.
#include "burn.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static char buffer[4 << 20];

static void *share(int ring, off_t part) {
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);
  REQUIRE(page != MAP_FAILED);
  return page;
}

int main(void) {
  struct io_uring_params layout = {0};
  int ring = syscall(SYS_io_uring_setup, 1, &layout), zero = open("/dev/zero", O_RDONLY);
  REQUIRE(ring >= 0);
  char *queues = share(ring, IORING_OFF_SQ_RING);
  struct io_uring_sqe *request = share(ring, IORING_OFF_SQES);
  *request = (struct io_uring_sqe){
      .opcode = IORING_OP_READ, .flags = IOSQE_ASYNC, .fd = zero, .addr = (unsigned long)buffer, .len = sizeof buffer};
  while (clock() < atof(getenv("BURN_SECONDS")) * CLOCKS_PER_SEC) {
    ++*(_Atomic unsigned *)(queues + layout.sq_off.tail);
    REQUIRE(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    ++*(_Atomic unsigned *)(queues + layout.cq_off.head);
  }
}
