// Captures traces in many places, and checks each against its noted callers and against glibc's backtrace.
// Usage: traces [prepare]. With -DDYNAMIC it also loads ./red.so and ./blue.so, which are builds of relay.c.
#include "callers.h"
#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#ifdef __GLIBC__
#include <execinfo.h>
#include <ucontext.h>
#endif

__thread struct callers callers;
static const char *place;
static int checks;

// Makes any use of the allocator during a capture fail the test.
static __thread int is_capturing;
#if defined(__GLIBC__) && defined(DYNAMIC)
extern void *__libc_malloc(size_t);
static __thread int checks_in_malloc;
void check(void);
FRAME void *malloc(size_t size) {
  REQUIRE(!is_capturing);
  if (checks_in_malloc) {
    checks_in_malloc = 0;
    check();
    checks_in_malloc = 1;
  }
  return __libc_malloc(size);
}
#endif

static void fail(const char *what, void *const *trace, int count) {
  fprintf(stderr, "%s: %s\n", place, what);
  unspool_print(trace, count, 2);
  exit(1);
}

FRAME void check(void) {
  ENTER;
  // The second round has the rules in the cache.
  for (volatile int round = 0; round < 2; round++) {
    void *trace[MAX_FRAMES], *two[3] = {0};
    errno = EDOM;
    is_capturing = 1;
    int count = unspool_backtrace(trace, MAX_FRAMES), short_count = unspool_backtrace(two, 2);
    is_capturing = 0;
    REQUIRE(errno == EDOM);
    if (count_callers(trace, count) != callers.count)
      fail("a caller is missing", trace, count);
    if (short_count != 2 || two[1] != trace[1] || two[2])
      fail("a short buffer is not just filled", two, short_count);
#ifdef __GLIBC__
    void *theirs[MAX_FRAMES];
    int their_count = backtrace(theirs, MAX_FRAMES);
    // On a fiber, glibc also gives the function that makecontext has planted, which no call has pushed.
    if (!strcmp(place, "fiber") && their_count > count)
      their_count = count;
    if (count != their_count || memcmp(trace + 1, theirs + 1, (count - 1) * sizeof *trace)) {
      unspool_print(theirs, their_count, 2);
      fail("glibc has the trace above", trace, count);
    }
#endif
  }
  __atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
}

FRAME static void recurse(int depth) {
  ENTER;
  depth ? recurse(depth - 1) : check();
}

FRAME static void with_large_frames(int size) {
  ENTER;
  volatile char large[100000], *variable = alloca(size);
  volatile char aligned[64] __attribute__((aligned(256)));
  large[0] = variable[0] = aligned[0] = 1;
  recurse(2);
  sink += large[0] + variable[0] + aligned[0];
}

FRAME static int compare(const void *one, const void *other) {
  ENTER;
  check();
  return 0;
}

FRAME static void on_signal(int number) {
  ENTER;
  number == SIGUSR1 ? (void)raise(SIGUSR2) : check();
}

FRAME static void with_signals(int flags) {
  ENTER;
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = flags};
  sigaction(SIGUSR1, &action, NULL);
  sigaction(SIGUSR2, &action, NULL);
  raise(SIGUSR1);
}

FRAME static void *in_thread(void *argument) {
  ENTER;
  recurse(40);
  with_large_frames(5000);
  return NULL;
}

#ifdef __GLIBC__
static void in_fiber(void) { with_large_frames(100); }

static void with_fiber(void) {
  ucontext_t own, fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
  fiber.uc_link = &own;
  makecontext(&fiber, in_fiber, 0);
  swapcontext(&own, &fiber);
}
#endif

#ifdef DYNAMIC
FRAME static void through_library(const char *path) {
  ENTER;
  void *library = dlopen(path, RTLD_NOW);
  REQUIRE(library);
  ((void (*)(void (*)(void)))dlsym(library, "relay"))(check);
  dlclose(library);
}
#endif

#ifdef RESOLVER
extern void pick(void);
#endif

int main(int count, char **arguments) {
  REQUIRE(count == 1 || unspool_prepare() == 0);
  void *none = NULL;
  REQUIRE(unspool_backtrace(&none, 0) == 0 && unspool_backtrace(&none, -1) == 0 && !none);
  place = "recursion", recurse(100);
  place = "large frames", with_large_frames(3000);
  place = "qsort", qsort((int[]){2, 1}, 2, sizeof(int), compare);
  place = "signals", with_signals(0);
  stack_t alternate = {.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
  sigaltstack(&alternate, NULL);
  place = "an alternate stack", with_signals(SA_ONSTACK);

  place = "threads";
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    REQUIRE(pthread_create(&threads[i], NULL, in_thread, NULL) == 0);
  for (int i = 0; i < 4; i++)
    pthread_join(threads[i], NULL);
#ifdef __GLIBC__
  place = "fiber", with_fiber();
#endif
#ifdef DYNAMIC
  place = "libraries in one place";
  for (int i = 0; i < 6; i++)
    through_library(i % 2 ? "./red.so" : "./blue.so");
#ifdef __GLIBC__
  place = "malloc within dlopen", checks_in_malloc = 1, through_library("./red.so"), checks_in_malloc = 0;
#endif
#endif
#ifdef RESOLVER
  place = "lazy binding", pick();
#endif

  place = "a child";
  int status = 1;
  if (fork() == 0) {
    recurse(3);
    _exit(0);
  }
  REQUIRE(wait(&status) > 0 && status == 0);
  printf("%d checks\n", checks);
}
