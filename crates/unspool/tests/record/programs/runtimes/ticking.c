// Preloaded, this interrupts its process at any instruction, with a signal handler that takes a while.
#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

__attribute__((noinline)) void on_tick(int number) {
  for (volatile int i = 0; i < 300000; i++) {
  }
}

__attribute__((constructor)) static void start_ticking(void) {
  struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
  sigaction(SIGVTALRM, &action, NULL);
  struct itimerval every = {.it_interval.tv_usec = 1000, .it_value.tv_usec = 1000};
  setitimer(ITIMER_VIRTUAL, &every, NULL);
}
