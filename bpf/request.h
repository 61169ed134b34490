// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds the requests that user space has published for a process's language runtimes, and calls those runtimes.
#pragma once
#include "process.h"
#include "runtime.h"
#include "runtimes/list.h"

// A test that compiles the walker may name a header that defines runtimes of its own, and lists them in TEST_RUNTIMES.
#ifdef TEST_RUNTIMES_HEADER
#include TEST_RUNTIMES_HEADER
#else
#define TEST_RUNTIMES(X)
#endif

_Static_assert(sizeof(struct runtime_request) <= SLAB_SLACK, "the verifier would refuse to read a request");

// Copies the requests that are published under `pid` to the CPU's state, and returns their generation. That is 0 if
// there are none, or if user space has freed them meanwhile.
GLOBAL u64 copy_requests(u32 cpu_number, u32 pid) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u32 position = published_position(pid | REQUEST_KEY);
  OPAQUE(position);
  u8 *slab = position ? slab_of(position) : 0;
  if (!cpu || !slab)
    return 0;
  struct request *request = in_slab(slab, position);
  u64 generation = READ_ONCE(request->generation);
  u64 count = READ_ONCE(request->count);
  cpu->runtimes.lessons = READ_ONCE(request->lessons);
  u64 code_bytes = 0;
  asm volatile("" ::: "memory");
  for (u64 i = 0; i < MAX_RUNTIMES_PER_PROCESS && i < count; i++) {
    struct runtime_request *published = in_slab(slab, position + sizeof *request + i * sizeof *published);
    cpu->runtimes.requests[i] = *published;
    code_bytes |= published->code_bytes;
  }
  asm volatile("" ::: "memory");
  if (!generation || READ_ONCE(request->generation) != generation)
    return 0;
  cpu->runtimes.count = count;
  cpu->runtimes.steps_code = code_bytes != 0;
  return generation;
}

// Prepares the runtimes of the sampled process, if it has any.
//
// Unlike mappings, requests are not compared with the process's stamp. A request that is out of date only makes a
// runtime read the wrong memory, and each runtime checks what it reads. So a request serves while the process's
// mappings are changing, and a new child is read with its parent's until user space has published its own.
GLOBAL int load_requests(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  cpu->runtimes.count = 0;
  cpu->runtimes.steps_code = 0;
  cpu->runtimes.item_words = 0;
  u64 generation = copy_requests(cpu_number, cpu->sample.pid);
  cpu->runtimes.has_own_requests = generation != 0;
  if (!generation) {
    struct task_struct *child = (struct task_struct *)get_current_task();
    struct task_struct *parent = PROBE(child->real_parent);
    generation = copy_requests(cpu_number, visible_id((u64)PROBE(parent->group_leader)));
    if (!generation)
      return 0;
  }
  struct task_struct *task = current_task();
  struct task_struct *leader = LOAD(task->group_leader);
  cpu->runtimes.salt = mix(mix(LOAD(leader->start_time), exec_id(task)), generation);
  return 0;
}

// Leaves room for the tag of the items that the current runtime is about to add, and says where.
INLINE u64 begin_items(struct cpu *cpu) { return cpu->runtimes.item_words++; }

// Fills that tag in. False if the runtime has added nothing.
INLINE int end_items(struct cpu *cpu, u64 tag_at) {
  u64 words = READ_ONCE(cpu->runtimes.item_words) - (tag_at + 1);
  if (!words) {
    cpu->runtimes.item_words = tag_at;
    return 0;
  }
  struct runtime_tag *tag = (struct runtime_tag *)&cpu->runtimes.items[bounded(tag_at, MAX_ITEM_WORDS)];
  *tag = (struct runtime_tag){.runtime = current_request(cpu)->runtime, .bytes = words * 8};
  return 1;
}

// Makes the runtime whose code holds `address` the current one. False if there is none.
INLINE int enter_runtime(struct cpu *cpu, u64 address) {
  for (u64 i = 0; i < MAX_RUNTIMES_PER_PROCESS && i < cpu->runtimes.count; i++) {
    const struct runtime_request *request = &cpu->runtimes.requests[i];
    WRITE_ONCE(cpu->runtimes.current, i);
    if (address - request->code_start < request->code_bytes)
      return 1;
  }
  return 0;
}

// Asks the runtime whose code holds `address`, the last frame's, how to step that frame. The result is a STEP_* value.
// Twin of `ProcessRuntimes::step_in_runtime` in crates/runtimes.
GLOBAL int step_in_runtime(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  // While its request is being replaced, we cannot tell which code is a runtime's.
  if (!cpu || !cpu->runtimes.has_own_requests)
    return STEP_IN_USER_SPACE;
  if (!enter_runtime(cpu, address))
    return STEP_BY_FRAME_POINTER;
  asm volatile("" ::: "memory");
  u64 tag_at = begin_items(cpu);
  int answer = STEP_BY_FRAME_POINTER;
#define CALL_STEP(number, step, read)                                                                                  \
  case number:                                                                                                         \
    answer = step(cpu, cpu_number, address, &cpu->rule);                                                               \
    break;
  switch (current_request(cpu)->runtime) {
    RUNTIMES(CALL_STEP)
    TEST_RUNTIMES(CALL_STEP)
  }
  end_items(cpu, tag_at);
  return answer;
}

// Lets the runtime of the request with `index` add its items. The result is whether the frames' stack pointers must be
// sent for it.
GLOBAL int read_runtime(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  cpu->runtimes.current = index;
  u64 tag_at = begin_items(cpu);
#define CALL_READ(number, step, read)                                                                                  \
  case number:                                                                                                         \
    read(cpu, cpu_number);                                                                                             \
    break;
  switch (current_request(cpu)->runtime) {
    RUNTIMES(CALL_READ)
    TEST_RUNTIMES(CALL_READ)
  }
  return end_items(cpu, tag_at) && current_request(cpu)->needs_stack_pointers;
}

// A `count` from 1 to `limit`, in a form that shows its bound to the verifier of Linux 5.10. A comparison is not
// enough, because clang makes that on a copy.
INLINE u64 bounded_count(u64 count, u64 limit) { return bounded(count - 1, limit) + 1; }

// Lets each runtime read, and sends what they have read.
GLOBAL int read_runtimes(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct runtimes *runtimes = &cpu->runtimes;
  int needs_stack_pointers = 0;
  for (u64 i = 0; i < MAX_RUNTIMES_PER_PROCESS && i < READ_ONCE(runtimes->count); i++)
    needs_stack_pointers |= read_runtime(cpu_number, i);

  u64 words = READ_ONCE(runtimes->item_words);
  if (!words || words > MAX_ITEM_WORDS)
    return 0;
  if (needs_stack_pointers && cpu->keeps_pointers) {
    u64 frames = bounded_count(cpu->sample.user_frames, MAX_FRAMES);
    send_part(cpu, &runtimes->pointers_part, RECORD_STACK_POINTERS, frames * sizeof(u64));
  }
  return send_part(cpu, &runtimes->items_part, RECORD_RUNTIME_DATA, bounded_count(words, MAX_ITEM_WORDS) * sizeof(u64));
}
