// Dies in the way that its argument names. With -DINSTALL it installs the crash handler itself.
#include "../burn.h"
#include <csetjmp>
#include <csignal>
#include <pthread.h>
#include <stdexcept>
#include <sys/mman.h>
#include <sys/syscall.h>
#ifdef INSTALL
#include <unspool.h>
#endif

static int *volatile nowhere;
static void (*volatile no_function)();

static inline __attribute__((always_inline)) void store(int *place) {
  *place = 1; // the store
}

extern "C" {
FRAME void fault() {
  store(nowhere); // the inlined call
}

FRAME void pong(int depth);
FRAME void ping(int depth) {
  if (depth >= 0)
    pong(depth + 1);
  sink++;
}
FRAME void pong(int depth) {
  ping(depth);
  sink++;
}

FRAME void *overflow(void *) {
  ping(0);
  return nullptr;
}

// The first thread's call is the one that /proc shows for the process. Some tests have no /proc.
FRAME void *overflow_once_joined(void *) {
  for (int call = -1; call != SYS_futex;) {
    FILE *file = fopen("/proc/self/syscall", "r");
    if (!file)
      break;
    if (fscanf(file, "%d", &call) != 1)
      usleep(1000);
    fclose(file);
  }
  return overflow(nullptr);
}

static pthread_barrier_t barrier;
FRAME void *fault_together(void *) {
  pthread_barrier_wait(&barrier);
  fault();
  return nullptr;
}

FRAME void *idle(void *) {
  pause();
  return nullptr;
}

// With a second thread, malloc holds its lock while it follows the damaged links.
FRAME void corrupt_heap() {
  pthread_t thread;
  pthread_create(&thread, nullptr, idle, nullptr);
  void *volatile block = malloc(5000), *volatile barrier = malloc(5000);
  free(block);
  for (int i = 0; i < 4; i++)
    ((volatile long *)block)[i] = 0x414141414141;
  block = malloc(6000);
  free(barrier);
}

FRAME void throw_error() { throw std::runtime_error("no luck"); }

FRAME void call_null() {
  no_function();
  sink++;
}

FRAME void smash_stack() {
  memset(__builtin_dwarf_cfa(), 0x41, 256);
  fault();
}

static void exit_from_handler(int number, siginfo_t *info, void *) {
  sigset_t mask;
  sigprocmask(SIG_SETMASK, nullptr, &mask);
  dprintf(2, "earlier handler: %d at %p, %d %d\n", number, info->si_addr, sigismember(&mask, SIGUSR1),
          sigismember(&mask, SIGUSR2));
  _exit(42);
}

static sigjmp_buf recovery;
static void recover(int) { siglongjmp(recovery, 1); }

FRAME void run(const char *how) {
  auto is = [how](const char *name) { return !strcmp(how, name); };
  pthread_t threads[2];
  if (is("overflow")) {
    overflow(nullptr);
  } else if (is("thread-overflow")) {
    pthread_create(&threads[0], nullptr, overflow_once_joined, nullptr);
    pthread_join(threads[0], nullptr);
  } else if (is("together")) {
    pthread_barrier_init(&barrier, nullptr, 2);
    for (auto &thread : threads)
      pthread_create(&thread, nullptr, fault_together, nullptr);
    pthread_join(threads[0], nullptr);
  } else if (is("exiting-threads")) {
    for (int i = 0; i < 500; i++) {
      REQUIRE(pthread_create(&threads[0], nullptr, [](void *) -> void * { pthread_exit(nullptr); }, nullptr) == 0);
      pthread_join(threads[0], nullptr);
    }
    exit(system("test $(wc -l </proc/$PPID/maps) -lt 200") != 0);
  } else if (is("abort")) {
    abort();
  } else if (is("throw")) {
    throw_error();
  } else if (is("null-call")) {
    call_null();
  } else if (is("heap")) {
    corrupt_heap();
  } else if (is("smash")) {
    smash_stack();
  } else if (is("divide")) {
    sink = 7 / sink;
  } else if (is("trap")) {
    __builtin_trap();
  } else if (is("recover")) {
    for (int i = 0; i < 2; i++)
      if (!sigsetjmp(recovery, 1))
        fault();
    exit(7);
  } else if (is("wait")) {
    gate();
  }
  fault();
}
}

int main(int, char **arguments) {
  struct sigaction earlier = {};
  if (!strcmp(arguments[1], "chain")) {
    earlier.sa_sigaction = exit_from_handler;
    earlier.sa_flags = SA_SIGINFO;
    sigaddset(&earlier.sa_mask, SIGUSR1);
  } else if (!strcmp(arguments[1], "recover")) {
    earlier.sa_handler = recover;
  }
  if (earlier.sa_handler)
    sigaction(SIGSEGV, &earlier, nullptr);
#ifdef INSTALL
  REQUIRE(unspool_install_crash_handler() == 0 && unspool_install_crash_handler() == 0);
#endif
  run(arguments[1]);
}
