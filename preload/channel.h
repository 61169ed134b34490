// The memory that the preloaded library shares with unspool. A test checks crates/linux/src/heap/layout.rs against
// this file.
#pragma once
#include "../bpf/layout.h"

// So many reports may be ahead of unspool. A thread that would make one more waits, so none is ever lost.
enum { CHANNEL_WINDOW = 1024 };

// Values of `channel.state`. With the kernel walker a report is a probe, and without it a message.
enum { CHANNEL_PROBE = 1, CHANNEL_MESSAGES, CHANNEL_OVER, CHANNEL_ABANDONED };

// A message that reports nothing. Its process has begun, and waits until unspool has looked at it.
enum { MESSAGE_STARTED = 255 };

struct message {
  // Written last. It is the report's number, from 1 on.
  u64 ticket;
  u64 time;
  // As the process itself sees them.
  u32 pid, tid;
  // One of HEAP_*, or MESSAGE_STARTED.
  u64 what;
  u64 address, size, weight;
  // The thread of an allocation waits with these, while unspool reads its stack. The registers are by DWARF number.
  u64 pc, thread_pointer;
  u64 registers[REGISTER_COUNT];
};

struct channel {
  u64 state;
  // The mean number of bytes between samples.
  u64 interval;
  // A forked child must wait for probes of its own.
  u64 holds_forks;
  u64 unused[5];
  // The tickets that have been taken, and those that unspool is done with. The low half of `handled` is a futex.
  u64 issued, handled;
  // A futex that unspool waits on.
  u64 bell;
  u64 spare[5];
  // By ticket, modulo their number.
  struct message messages[CHANNEL_WINDOW];
};
