// Spends its time in a signal handler. The argument says how the signal arrives.
#include "burn.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>

static volatile sig_atomic_t handled;

FRAME void inner(void) { BURN(1); }
FRAME void handler(int number) {
  inner();
  handled = 1;
}
FRAME void first_handler(int number) { raise(SIGUSR1); }
FRAME void interrupted(int number) { raise(number); }
FRAME void *worker(void *unused) {
  interrupted(SIGUSR1);
  return NULL;
}

// A leaf with no frame: the signal finds it at an instruction that follows no call.
FRAME void spinning(void) {
  while (!handled) {
  }
}

void bare_restorer(void);
#ifdef __aarch64__
__asm__(".text; nop; bare_restorer: mov x8, #139; svc #0");
#else
__asm__(".text; .balign 16; nop; .type bare_restorer, @function; bare_restorer: movq $15, %rax; syscall;"
        ".size bare_restorer, . - bare_restorer");
#endif

static void handle_with_bare_restorer(int number) {
  enum { HAS_RESTORER = 0x04000000 };
  struct {
    void (*handler)(int);
    unsigned long flags;
    void (*restorer)(void);
    unsigned long mask;
  } action = {handler, HAS_RESTORER, bare_restorer, 0};
  REQUIRE(syscall(SYS_rt_sigaction, number, &action, NULL, sizeof action.mask) == 0);
}

static void handle_on_alternate_stack(int number) {
  stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
  REQUIRE(sigaltstack(&stack, NULL) == 0 && sigaction(number, &action, NULL) == 0);
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  signal(SIGUSR1, handler);
  signal(SIGVTALRM, handler);
  signal(SIGUSR2, first_handler);
  if (strcmp(how, "alternate") == 0)
    handle_on_alternate_stack(SIGUSR1);
  if (strcmp(how, "bare") == 0)
    handle_with_bare_restorer(SIGUSR1);

  if (strcmp(how, "thread") == 0) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, worker, NULL) == 0 && pthread_join(thread, NULL) == 0);
  } else if (strcmp(how, "timer") == 0) {
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    spinning();
  } else {
    interrupted(strcmp(how, "nested") == 0 ? SIGUSR2 : SIGUSR1);
  }
}
