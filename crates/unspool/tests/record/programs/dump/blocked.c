// Blocks in the call that its argument names, until standard input ends, and prints what that returns.
#include "../burn.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 3 << 20 };
static unsigned char bytes[SIZE];
static int ends[2];

static void *drain(void *unused) {
  static unsigned char copy[SIZE];
  char byte;
  REQUIRE(read(0, &byte, 1) == 0 && recv(ends[1], copy, SIZE, MSG_WAITALL) >= 0);
  return (void *)(long)memcmp(bytes, copy, SIZE);
}

FRAME long transfer(const char *call) {
  struct iovec pieces[] = {{bytes, 5}, {bytes + 5, SIZE / 2}, {bytes, 0}, {bytes + 5 + SIZE / 2, SIZE / 2 - 5}};
  if (!strcmp(call, "writev"))
    return writev(ends[0], pieces, 4);
  if (!strcmp(call, "sendmsg"))
    return sendmsg(ends[0], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 4}, 0);
  return strcmp(call, "send") ? write(ends[0], bytes, SIZE) : send(ends[0], bytes, SIZE, 0);
}

int main(int count, char **arguments) {
  for (int i = 0; i < SIZE; i++)
    bytes[i] = i % 251;
  dprintf(1, "%d ready\n", getpid());
  if (!strcmp(arguments[1], "epoll_wait"))
    return !printf("returned %d\n", epoll_wait(epoll_create1(0), &(struct epoll_event){}, 1, 1000));
  pthread_t reader;
  void *differs;
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pthread_create(&reader, NULL, drain, NULL) == 0);
  printf("returned %ld\n", transfer(arguments[1]));
  close(ends[0]);
  pthread_join(reader, &differs);
  return differs != NULL;
}
