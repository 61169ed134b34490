// SPDX-License-Identifier: MIT OR GPL-2.0
// The baseline: the least that a BPF profiler can do with frame pointers. It only asks the kernel for the stack.
#include "kernel.h"

enum { MAP_STACK_TRACE = 7, USER_STACK = 1 << 8, KERNEL_MAX_DEPTH = 127 };

static long (*const get_stackid)(void *context, void *map, u64 flags) = (void *)27;

char program_license[] SECTION("license") = "Dual MIT/GPL";

struct {
  MAP_NUMBER(type, MAP_STACK_TRACE);
  MAP_NUMBER(key_size, 4);
  MAP_NUMBER(value_size, KERNEL_MAX_DEPTH * sizeof(u64));
  MAP_NUMBER(max_entries, 16384);
} stacks SECTION(".maps");

SECTION("perf_event") int on_sample(void *context) {
  get_stackid(context, &stacks, USER_STACK);
  return 0;
}
