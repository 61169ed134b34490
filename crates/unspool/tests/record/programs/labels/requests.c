// Serves requests under known thread contexts, through context.c. With an argument, it loads that as the library.
#include "../burn.h"

#include <dlfcn.h>
#include <pthread.h>

__attribute__((weak)) void attach(void *record), publish(const char **names, int count);
static void (*attach_context)(void *), (*publish_names)(const char **, int);

struct record {
  unsigned char trace_id[16], span_id[8], valid, flags;
  unsigned short attribute_bytes;
  char attributes[64];
};

#define WITH(text) .attribute_bytes = sizeof text - 1, .attributes = text

static struct record first = {{0x0a, 0xf7, [15] = 1}, {0xb7, [7] = 2}, 1, 1, WITH("\0\4/old\0\5/cart\11\1x")};
static struct record second = {{[15] = 3}, {[7] = 4}, 1, 0, WITH("\1\7waiting\2\3ada\0\11cut")};
static struct record half_written = {{5}, {6}, 0};
static const char *names[] = {"route", "state", "user"};

FRAME void serve_first(void) { BURN(0.2); }
FRAME void serve_second(void) { BURN(0.2); }
FRAME void while_invalid(void) { BURN(0.1); }
FRAME void while_detached(void) { BURN(0.1); }
FRAME void never_attached(void) { BURN(0.1); }
FRAME void await_reply(void) {
  gate();
  usleep(20000);
}

FRAME void *in_thread(void *unused) {
  never_attached();
  publish_names(names, 3);
  attach_context(&second);
  serve_second();
  return NULL;
}

int main(int argc, char **argv) {
  void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
  attach_context = library ? dlsym(library, "attach") : attach;
  publish_names = library ? dlsym(library, "publish") : publish;
  publish_names(names, 1);
  attach_context(&first);
  await_reply();
  serve_first();
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
  attach_context(&half_written);
  while_invalid();
  attach_context(NULL);
  while_detached();
}
