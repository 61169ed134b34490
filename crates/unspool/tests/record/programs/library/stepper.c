// Preloaded, this has x86-64 trap after every instruction of the program, and captures a trace in the handler. The
// truth comes from the calls and returns that it sees. With $PREPARE set, it builds the tables first.
#include "../burn.h"
#include <signal.h>
#include <stdint.h>
#include <ucontext.h>
#include <unspool.h>

enum { MAX_FRAMES = 2048, TRAP_FLAG = 0x100, LONGEST_INSTRUCTION = 15 };

static struct {
  uintptr_t address, slot;
} calls[MAX_FRAMES];
static int depth;
static uintptr_t last_pc, last_sp;
static long steps, cut, wrong;
static volatile int is_done;

static void on_trap(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  uintptr_t pc = registers[REG_RIP], sp = registers[REG_RSP], top = *(uintptr_t *)sp;
  if (is_done) {
    registers[REG_EFL] &= ~TRAP_FLAG;
    return;
  }
  while (depth > 0 && calls[depth - 1].slot < sp)
    depth--;
  if (sp == last_sp - 8 && top - last_pc - 1 < LONGEST_INSTRUCTION && pc - last_pc > top - last_pc)
    calls[depth].address = top, calls[depth++].slot = sp;
  last_pc = pc, last_sp = sp;

  // The first two frames are this handler and its trampoline.
  static void *trace[MAX_FRAMES];
  int count = unspool_backtrace(trace, depth + 3), is_wrong = count < 3 || (uintptr_t)trace[2] != pc;
  for (int i = 3; i < count; i++)
    is_wrong |= (uintptr_t)trace[i] != calls[depth + 2 - i].address;
  steps++, wrong += is_wrong, cut += !is_wrong && count < depth + 3;
  if (is_wrong && getenv("SHOW_WRONG"))
    unspool_print(trace + 1, count < 5 ? count - 1 : 4, 2);
}

__attribute__((constructor)) static void start(void) {
  REQUIRE(!getenv("PREPARE") || unspool_prepare() == 0);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
}

__attribute__((destructor)) static void finish(void) {
  is_done = 1;
  fprintf(stderr, "stepped %ld instructions, %ld cut, %ld wrong\n", steps, cut, wrong);
}
