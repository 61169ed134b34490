// Stacks that only a shadow stack can give. Usage: shadow traces|thread|smash|sleep|spin|cost
#include "callers.h"
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

__thread struct callers callers;
static void *root;

// Prints whether a trace has every noted caller and the root, both before and after the library has cached its rules.
FRAME static void check(void) {
  ENTER;
  int is_whole = 1;
  for (volatile int round = 0; round < 2; round++) {
    void *trace[MAX_FRAMES];
    int count = unspool_backtrace(trace, MAX_FRAMES);
    is_whole &= count_callers(trace, count) == callers.count && trace[count - 1] == root;
  }
  puts(is_whole ? "whole" : "short");
}

FRAME static void through_generated_code(void (*callback)(void)) {
  ENTER;
#ifdef __x86_64__
  // push %rax; call *%rdi; pop %rax; ret
  static const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
  // str x30, [sp, #-16]!; blr x0; ldr x30, [sp], #16; ret
  static const unsigned code[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#endif
  char *page = mmap(NULL, sizeof code, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  memcpy(page + 64, code, sizeof code);
  __builtin___clear_cache(page, page + 128);
  ((void (*)(void (*)(void)))(page + 64))(callback);
}

FRAME static void overwrite_return_address(void (*callback)(void), int repairs) {
  ENTER;
  void *volatile *slot = (void **)__builtin_frame_address(0) + 1;
  void *true_address = *slot;
  *slot = (void *)0x4140;
  callback();
  if (repairs)
    *slot = true_address;
}

FRAME static void outer(void (*callback)(void), int repairs) {
  ENTER;
  overwrite_return_address(callback, repairs);
}

static void on_signal(int number) { check(); }
static void raise_signal(void) { raise(SIGUSR1); }

static void *in_thread(void *argument) {
  void *trace[8];
  root = trace[backtrace(trace, 8) - 1];
  through_generated_code(check);
  return NULL;
}

// The list of a stack this deep has several pages.
FRAME static void compare_deep_trace(int depth) {
  if (depth)
    return compare_deep_trace(depth - 1);
  static void *ours[2000], *theirs[2000];
  int count = unspool_backtrace(ours, 2000);
  REQUIRE(count == backtrace(theirs, 2000) && !memcmp(ours + 1, theirs + 1, (count - 1) * sizeof *ours));
}

static void check_traces(void) {
  void *trace[8];
  root = trace[backtrace(trace, 8) - 1];
  through_generated_code(check);
  outer(check, 1);
  signal(SIGUSR1, on_signal);
  through_generated_code(raise_signal);
  for (int depth = 495; depth < 520; depth++)
    compare_deep_trace(depth);
  compare_deep_trace(1500);
}

FRAME static void nothing(void) {}

FRAME static void asleep(void) {
  close(STDOUT_FILENO);
  pause();
}

FRAME static void spinning(void) {
  close(STDOUT_FILENO);
  for (;;)
    sink++;
}

// The emulator's clock goes by the count of instructions. This gives the time of one.
static double time_of_instruction(void) {
  enum { COUNT = 1000, ROUNDS = 1000 };
  double start = burn_clock();
  for (int i = 0; i < ROUNDS; i++)
    __asm__ volatile(".rept %c0; nop; .endr" : : "i"(COUNT));
  return (burn_clock() - start) / (COUNT * ROUNDS);
}

// Prints how many instructions a capture of 32 frames takes.
FRAME static void measure(int depth) {
  enum { CAPTURES = 10000 };
  if (depth)
    return measure(depth - 1);
  void *trace[64];
  REQUIRE(unspool_backtrace(trace, 64) == 32);
  double start = burn_clock();
  for (int i = 0; i < CAPTURES; i++)
    unspool_backtrace(trace, 64);
  double each = (burn_clock() - start) / CAPTURES;
  printf("%.0f\n", each / time_of_instruction());
}

int main(int count, char **arguments) {
  REQUIRE(count == 2 && unspool_install_crash_handler() == 0 && setenv("BURN_SECONDS", "1", 1) == 0);
  pthread_t thread;
  if (!strcmp(arguments[1], "traces"))
    check_traces();
  else if (!strcmp(arguments[1], "thread"))
    REQUIRE(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
  else if (!strcmp(arguments[1], "cost"))
    measure(27);
  else if (!strcmp(arguments[1], "smash"))
    outer(nothing, 0);
  else
    outer(strcmp(arguments[1], "sleep") ? spinning : asleep, 0);
}
