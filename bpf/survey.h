// SPDX-License-Identifier: MIT OR GPL-2.0
// Shows user space its own task on a kernel that has no BTF, so that it can find the fields that the walker reads
// (crates/linux/src/bpf/survey.rs). The program is never attached, and names no field of the kernel's.
#pragma once
#include "state.h"

HELPER(14, u64, get_current_pid_tgid, (void));

SHARED_ARRAY(sizeof(struct glimpse), 1) glimpse SECTION(".maps");

// The argument is the address to copy from.
SECTION("raw_tracepoint") int take_glimpse(u64 *arguments) {
  struct glimpse *result = element(&glimpse, 0);
  if (!result)
    return 0;
  result->task = get_current_task();
  result->ids = get_current_pid_tgid();
  // The verifier lets no pointer be stored, but does a copy of its bits.
  void *on_stack = &on_stack;
  probe_read_kernel(&result->on_stack, sizeof on_stack, &on_stack);
  probe_read_kernel(result->words, sizeof result->words, (void *)arguments[0]);
  return 0;
}
