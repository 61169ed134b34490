// The kernel walker as an ordinary program, which src/kernel/ starts and talks to. Each command is a line on standard
// input with a name and a hexadecimal number, and some are followed by bytes:
//
//   settings SIZE         a `struct settings` follows
//   registers SIZE        the user registers follow, as the kernel saves them
//   page ADDRESS          a page of the process's memory follows
//   forget_pages 0        the process has no memory any more
//   reset_state NUMBER    that CPU's state is as it was when the walker was loaded
//   forget_rules NUMBER   only its rule cache is
//   NAME VALUE            sets one of `variables` below
//   run ENTRY             runs the walker once, and answers with a line of counts
#include "bpf_macros.h"

#include "walker.c"

#include "maps.h"
#include "ring_buffer.h"
#include "task.h"
#include "user_memory.h"

// `Entry` in src/kernel/task.rs.
enum { ENTRY_USER_MODE, ENTRY_KERNEL_MODE, ENTRY_PROBE };

static const struct {
  const char *name;
  u64 *value;
} variables[] = {
    {"pid", &given.pid},
    {"tid", &given.tid},
    {"parent_pid", &given.parent_pid},
    {"flags", &given.flags},
    {"system_call", &given.system_call},
    {"start_time", &given.start_time},
    {"exec_id", &given.exec_id},
    {"exec_vm", &given.exec_vm},
    {"lock_sequence", &given.lock_sequence},
    {"program_written_at", &given.program_written_at},
    {"start_stack", &given.start_stack},
    {"thread_pointer", &given.thread_pointer},
    {"vector_bytes", &given.vector_bytes},
    {"cpu", &given.cpu},
    {"time", &given.time},
    {"period", &given.period},
    {"kernel_frames", &given.kernel_frames},
    {"is_oldest_release", &is_oldest_release},
    {"pauses_at_next_read", &pauses_at_next_read},
};

static u64 *find_variable(const char *name) {
  for (u64 i = 0; i < sizeof variables / sizeof *variables; i++)
    if (!strcmp(name, variables[i].name))
      return variables[i].value;
  fprintf(stderr, "there is no command %s\n", name);
  abort();
}

static void receive(void *to, u64 bytes) { CHECK(fread(to, bytes, 1, stdin) == 1); }

// To the walker its settings are constant, so they lie among the read-only data. The real loader writes there too.
static void receive_settings(void) {
  u64 start = (u64)&settings & -(u64)getpagesize();
  CHECK(!mprotect((void *)start, (u64)(&settings + 1) - start, PROT_READ | PROT_WRITE));
  void *writable = (void *)&settings;
  OPAQUE(writable);
  receive(writable, sizeof settings);
}

// The registers of a sample that interrupted the kernel. Nothing in them is of use to a walk of the user stack.
static struct registers kernel_registers(void) {
#ifdef ARCH_aarch64
  enum { EL1 = 5 };
  return (struct registers){.ip = KERNEL_TEXT, .pstate = EL1};
#else
  enum { KERNEL_CS = 0x10 };
  return (struct registers){.ip = KERNEL_TEXT, .cs = KERNEL_CS};
#endif
}

static void run(u64 entry) {
  arena_lookups = 0;
  user_reads = 0;
  wakeups = 0;
  set_up_task();
  struct bpf_perf_event_data context = {.registers = user_registers, .sample_period = given.period};
  if (entry == ENTRY_KERNEL_MODE)
    context.registers = kernel_registers();
  if (entry == ENTRY_PROBE)
    on_call(&context.registers);
  else
    on_sample(&context);
  CHECK(!open_records);
  printf("%llu %llu %llu %llu\n", arena_lookups, user_reads, wakeups, find_state(given.cpu)->counters.lost);
  fflush(stdout);
}

// The queue is not emptied, so the place in it is kept.
static void reset_state(struct cpu *cpu) {
  u64 head = cpu->queue_head;
  memset(cpu, 0, sizeof *cpu);
  cpu->queue_head = head;
}

static void obey(const char *command, u64 number) {
  if (!strcmp(command, "run")) {
    run(number);
  } else if (!strcmp(command, "page")) {
    receive(add_user_page(number), USER_PAGE_BYTES);
  } else if (!strcmp(command, "forget_pages")) {
    user_page_count = 0;
  } else if (!strcmp(command, "registers")) {
    CHECK(number == sizeof user_registers);
    receive(&user_registers, number);
  } else if (!strcmp(command, "reset_state")) {
    reset_state(find_state(number));
  } else if (!strcmp(command, "forget_rules")) {
    memset(find_state(number)->cache, 0, sizeof find_state(number)->cache);
  } else if (!strcmp(command, "settings")) {
    CHECK(number == sizeof settings);
    receive_settings();
  } else {
    *find_variable(command) = number;
  }
}

// The leak checker stops the program with ptrace, which a container may refuse, and nothing here is ever freed.
const char *__asan_default_options(void) { return "detect_leaks=0"; }

int main(void) {
  open_arrays();
  open_ring();
  char line[64];
  while (fgets(line, sizeof line, stdin)) {
    char *number = strchr(line, ' ');
    CHECK(number);
    *number++ = 0;
    obey(line, strtoull(number, 0, 16));
  }
  return 0;
}
