// Debian's glibc for x86-64 is built without shadow stacks. This entry point turns one on, where glibc's loader would.
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

__attribute__((used)) static int is_wanted;

static void prepare(int count, char **arguments, char **environment) {
  for (; *environment; environment++)
    is_wanted |= !strncmp(*environment, "GLIBC_TUNABLES=", strlen("GLIBC_TUNABLES="));
  // Bochs 3.0 loses a shadow stack when the kernel switches tasks. So none may preempt this one, and it may start none.
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 99}) ||
      setrlimit(RLIMIT_NPROC, &(struct rlimit){0}) || setuid(65534))
    abort();
}

__attribute__((used, section(".preinit_array"))) static typeof(prepare) *before_entry = prepare;

// arch_prctl(ARCH_SHSTK_ENABLE, ARCH_SHSTK_SHSTK). A function that made that call could not return.
__asm__(".text; .globl shadow_entry; shadow_entry:\n"
        "cmpl $0, is_wanted(%rip); je _start\n"
        "mov $158, %eax; mov $0x5001, %edi; mov $1, %esi; syscall; jmp _start");
