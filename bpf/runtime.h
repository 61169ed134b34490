// SPDX-License-Identifier: MIT OR GPL-2.0
// After a walk, reads what user space has asked for on behalf of the process's language runtimes.
#pragma once
#include "process.h"
#include "python.h"

enum { FRAMES_PER_GROUP = 32, LEAF_GRANULE_BITS = 6 };
// The register in which HotSpot passes on where an exception was thrown: x3 or rdx.
enum { EXCEPTION_PC = HAS_LINK_REGISTER ? 3 : 1 };

// User space names these things by reading the process, which must therefore be done before it exits.
INLINE void wake_if_new(struct cpu *cpu, u64 thing) {
  u64 key = mix(cpu->reading.salt, thing);
  if (!is_seen(&cpu->reading, key))
    mark_seen(&cpu->reading, key), cpu->unwoken_bytes = settings.wake_bytes;
}

INLINE int is_watched_code(const struct words *words, u64 address) {
  return address - words->watched_start < words->watched_bytes;
}

INLINE void note_return(struct reading *reading, u16 place, u64 sp, u64 word) {
  if (is_watched_code(&reading->request.words, stripped(word)))
    add_clue(reading, CLUE_RETURN, place, sp, stripped(word));
}

// Some of HotSpot's stubs leave their caller's frame pointer in place. This sends what may be the return address of
// such a frame. Twin of `Words::returns` in crates/sampler/src/runtime/mod.rs.
GLOBAL int read_returns(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  u64 sp = reading->stack_pointers[bounded(index, MAX_FRAMES)], *top = reading->scratch;
  probe_read_user(top, RETURN_WORDS * sizeof *top, sp);
  for (int i = 0; i < RETURN_WORDS; i++)
    note_return(reading, i, sp, top[i]);
  if (index == 0)
    note_return(reading, RETURN_IN_REGISTER, sp, cpu->registers[EXCEPTION_PC]);
  return 0;
}

// Twin of `Words::read` in crates/sampler/src/runtime/mod.rs.
GLOBAL int read_frame(u32 cpu_number, u32 index) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || index >= cpu->sample.user_frames)
    return 0;
  struct reading *reading = &cpu->reading;
  const struct words *words = &reading->request.words;
  u64 address = lookup_address(cpu->frames[bounded(index, MAX_FRAMES)]);
  int is_watched = is_watched_code(words, address);
  if (is_watched)
    wake_if_new(cpu, index ? address : address >> LEAF_GRANULE_BITS);
  if (index + 1 >= cpu->sample.user_frames)
    return 1;
  // A leaf can have its caller's frame pointer, and so can a stub that has called the runtime's own C++.
  u64 callee = lookup_address(cpu->frames[bounded(index - 1, MAX_FRAMES)]);
  int is_exposed = index == 0 || (is_watched && !is_watched_code(words, callee));
  if (is_exposed && is_watched)
    read_returns(cpu_number, index);
  if (!is_exposed && address - words->start >= words->bytes)
    return 1;
  u64 fp = reading->stack_pointers[bounded(index + 1, MAX_FRAMES)] - 16, value = peek(fp + words->value_at);
  add_clue(reading, CLUE_WORDS, index, peek((words->small_follows_value ? value : fp) + words->small_at), value);
  if (is_watched && address - words->start < words->bytes)
    wake_if_new(cpu, value);
  return 1;
}

GLOBAL int read_frames(u32 cpu_number, u32 first) {
  for (int i = 0; i < FRAMES_PER_GROUP; i++)
    if (!read_frame(cpu_number, first + i))
      return 0;
  return 1;
}

// A request needs no stamp, since what it leads to is checked. So it serves while the mappings are changing, and a
// child can use its parent's until it has its own.
GLOBAL int copy_request(u32 cpu_number, u32 pid) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u32 position = published_position(pid | REQUEST_KEY);
  OPAQUE(position);
  struct request *request = position ? in_arena(position) : 0;
  if (!cpu || !request)
    return 0;
  cpu->reading.request = *request;
  asm volatile("" ::: "memory");
  return cpu->reading.request.generation && READ_ONCE(request->generation) == cpu->reading.request.generation;
}

GLOBAL int read_runtimes(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  if (!copy_request(cpu_number, cpu->sample.pid)) {
    struct task_struct *task = (struct task_struct *)get_current_task();
    task = PROBE(task->real_parent);
    if (!copy_request(cpu_number, visible_id((u64)PROBE(task->group_leader))))
      return 0;
  }
  struct task_struct *task = current_task(), *leader = LOAD(task->group_leader);
  reading->salt = mix(mix(LOAD(leader->start_time), LOAD(task->self_exec_id)), reading->request.generation);
  reading->clue_count = 0;
  for (int i = 0; i < MAX_FRAMES && reading->request.words.bytes && read_frames(cpu_number, i); i += FRAMES_PER_GROUP)
    ;
  if (reading->request.python.style)
    read_python(cpu_number);

  u64 clues = bounded(reading->clue_count, 2 * MAX_CLUES), frames = bounded(cpu->sample.user_frames, 2 * MAX_FRAMES);
  if (!clues || clues > MAX_CLUES || frames > MAX_FRAMES)
    return 0;
  if (cpu->keeps_pointers &&
      (reading->request.words.watched_bytes || reading->request.python.style > PYTHON_FRAME_PER_LOOP))
    send_part(cpu, &reading->pointers_part, RECORD_STACK_POINTERS, frames * sizeof(u64));
  return send_part(cpu, &reading->clues_part, RECORD_RUNTIME_DATA, clues * sizeof(struct clue));
}
