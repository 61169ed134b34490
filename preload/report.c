// Tells unspool of sampled allocations and their ends, and waits where it has fallen behind.
#include <asm/errno.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/futex.h>
#include <linux/time_types.h>

#include "preload.h"

extern char **environ;

// If unspool takes no report for this many tenths of a second, it has been stopped, and all give up on it.
enum { PATIENCE = 100 };

static struct channel *channel;

static u64 state(void) { return channel ? __atomic_load_n(&channel->state, __ATOMIC_RELAXED) : CHANNEL_OVER; }

int is_recording(void) { return state() < CHANNEL_OVER; }

u64 sampling_interval(void) { return channel->interval; }

static void ring_bell(void) {
  __atomic_add_fetch(&channel->bell, 1, __ATOMIC_RELEASE);
  system_call(__NR_futex, (long)&channel->bell, FUTEX_WAKE, 1, 0, 0, 0);
}

static const char *channel_path(void) {
  for (char **variable = environ; *variable; variable++) {
    const char *wanted = "UNSPOOL_HEAP_CHANNEL=", *text = *variable;
    while (*wanted && *wanted == *text) {
      wanted++;
      text++;
    }
    if (!*wanted)
      return text;
  }
  return NULL;
}

// Negative if it cannot be opened.
static long open_channel_file(void) {
  const char *path = environ ? channel_path() : NULL;
  return path ? system_call(__NR_openat, AT_FDCWD, (long)path, O_RDWR | O_CLOEXEC, 0, 0, 0) : -1;
}

// It keeps the file locked for as long as it lives.
static int has_unspool_died(void) {
  long descriptor = open_channel_file();
  if (descriptor < 0)
    return 0;
  int is_unlocked = !system_call(__NR_flock, descriptor, LOCK_SH | LOCK_NB, 0, 0, 0, 0);
  system_call(__NR_close, descriptor, 0, 0, 0, 0, 0);
  return is_unlocked;
}

static void await_handled(u64 ticket) {
  struct __kernel_timespec tenth = {.tv_nsec = 100000000};
  u64 handled = __atomic_load_n(&channel->handled, __ATOMIC_ACQUIRE);
  if (handled < ticket)
    ring_bell();
  // Counting time-outs, and not reading a clock, leaves out any time for which this process was stopped too.
  int timeouts = 0;
  while (handled < ticket && is_recording()) {
    if (system_call(__NR_futex, (long)&channel->handled, FUTEX_WAIT, (u32)handled, (long)&tenth, 0, 0) == -ETIMEDOUT)
      timeouts++;
    u64 latest = __atomic_load_n(&channel->handled, __ATOMIC_ACQUIRE);
    if (latest != handled)
      timeouts = 0;
    else if (timeouts >= PATIENCE || (timeouts && has_unspool_died()))
      __atomic_store_n(&channel->state, CHANNEL_ABANDONED, __ATOMIC_RELAXED);
    handled = latest;
  }
}

static u64 take_ticket(void) {
  u64 ticket = __atomic_add_fetch(&channel->issued, 1, __ATOMIC_ACQ_REL);
  if (ticket % (CHANNEL_WINDOW / 4) == 0)
    ring_bell();
  if (ticket > CHANNEL_WINDOW)
    await_handled(ticket - CHANNEL_WINDOW);
  return ticket;
}

// The kernel walker runs at this instruction. Its note is a USDT probe's, `unspool:heap`.
INLINE void fire_probe(u64 what, const void *address, u64 size, u64 weight) {
  __asm__ volatile("1: nop\n"
                   ".pushsection .note.stapsdt, \"\", %%note\n"
                   ".balign 4\n"
                   ".4byte 8, 3f - 2f, 3\n"
                   ".asciz \"stapsdt\"\n"
                   "2: .8byte 1b, 0, 0\n"
                   ".asciz \"unspool\", \"heap\", \"8@%0 8@%1 8@%2 8@%3\"\n"
                   "3: .balign 4\n"
                   ".popsection"
                   :
                   : "r"(what), "r"(address), "r"(size), "r"(weight)
                   : "memory");
}

// Those that a walk can need: the pc, the stack pointer, and what a callee must preserve.
INLINE void save_registers(struct message *message) {
#ifdef ARCH_aarch64
  __asm__ volatile("stp x19, x20, [%2, 19 * 8]; stp x21, x22, [%2, 21 * 8]; stp x23, x24, [%2, 23 * 8]\n"
                   "stp x25, x26, [%2, 25 * 8]; stp x27, x28, [%2, 27 * 8]; stp x29, x30, [%2, 29 * 8]\n"
                   "mov %0, sp; str %0, [%2, 31 * 8]; mrs %1, tpidr_el0; adr %0, ."
                   : "=&r"(message->pc), "=&r"(message->thread_pointer)
                   : "r"(message->registers)
                   : "memory");
#else
  __asm__ volatile("mov %%rbx, 3 * 8(%2); mov %%rbp, 6 * 8(%2); mov %%rsp, 7 * 8(%2); mov %%r12, 12 * 8(%2)\n"
                   "mov %%r13, 13 * 8(%2); mov %%r14, 14 * 8(%2); mov %%r15, 15 * 8(%2)\n"
                   "mov %%fs:0, %1; lea 0(%%rip), %0; nop"
                   : "=&r"(message->pc), "=&r"(message->thread_pointer)
                   : "r"(message->registers)
                   : "memory");
#endif
}

// This frame stays as it is until unspool has read the stack.
INLINE void send_message(u64 ticket, u64 what, const void *address, u64 size, u64 weight) {
  struct message *message = &channel->messages[ticket % CHANNEL_WINDOW];
  message->time = monotonic_time();
  message->pid = system_call(__NR_getpid, 0, 0, 0, 0, 0, 0);
  message->tid = system_call(__NR_gettid, 0, 0, 0, 0, 0, 0);
  message->what = what;
  message->address = (u64)address;
  message->size = size;
  message->weight = weight;
  save_registers(message);
  __atomic_store_n(&message->ticket, ticket, __ATOMIC_RELEASE);
  if (what < HEAP_FREED)
    await_handled(ticket);
}

__attribute__((noinline)) void report(u64 what, const void *address, u64 size, u64 weight) {
  if (!is_recording())
    return;
  u64 ticket = take_ticket();
  if (state() == CHANNEL_MESSAGES)
    send_message(ticket, what, address, size, weight);
  else if (state() == CHANNEL_PROBE && what != MESSAGE_STARTED)
    fire_probe(what, address, size, weight);
  if (what == MESSAGE_STARTED)
    await_handled(ticket);
  // A tail call would give up the frame.
  __asm__ volatile("");
}

void report_fork(void) {
  if (channel->holds_forks)
    report(MESSAGE_STARTED, NULL, 0, 0);
}

int open_channel(void) {
  long descriptor = open_channel_file();
  if (descriptor < 0)
    return 0;
  channel = map_memory(sizeof *channel, descriptor);
  system_call(__NR_close, descriptor, 0, 0, 0, 0, 0);
  return is_recording();
}
