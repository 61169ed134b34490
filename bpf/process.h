// SPDX-License-Identifier: MIT OR GPL-2.0
// Which process this is, whether it is wanted, and whether what user space has published for it still holds.
#pragma once
#include "state.h"

enum { MAX_PID_NAMESPACE_DEPTH = 32, MAX_NEW_ANCESTORS = 16 };

// A task's id in the profiler's pid namespace, which is how perf reports it; 0 if it has none there.
GLOBAL u32 visible_id(u64 address) {
  struct task_struct *task = (struct task_struct *)address;
  if (!settings.pid_namespace)
    return PROBE(task->pid);
  struct pid *pid = PROBE(task->thread_pid);
  u32 depth = PROBE(pid->level);
  for (u64 level = 1; level <= MAX_PID_NAMESPACE_DEPTH && level <= depth; level++) {
    struct upid *number = (void *)pid->numbers + level * 2 * sizeof(u64);
    struct pid_namespace *namespace = PROBE(number->ns);
    if (PROBE(namespace->ns.inum) == settings.pid_namespace)
      return PROBE(number->nr);
  }
  return 0;
}

INLINE void identify(struct sample *sample, struct task_struct *task) {
  if (settings.pid_namespace) {
    struct task_struct *address = (struct task_struct *)get_current_task();
    sample->pid = visible_id((u64)PROBE(address->group_leader));
    sample->tid = visible_id((u64)address);
  } else {
    sample->pid = LOAD(task->tgid);
    sample->tid = LOAD(task->pid);
  }
}

INLINE int is_target(u32 pid) {
  u64 *word = element(&targets, pid / 64);
  return word && *word >> pid % 64 & 1;
}

// Whether a task's process was started by a target so recently that user space has not yet made it a target too.
GLOBAL int descends_from_target(u64 address) {
  struct task_struct *task = (struct task_struct *)address;
  task = PROBE(task->group_leader);
  for (u64 i = 0; i < MAX_NEW_ANCESTORS && PROBE(task->start_time) >= settings.attach_time; i++) {
    task = PROBE(task->real_parent);
    task = PROBE(task->group_leader);
    if (is_target(visible_id((u64)task)))
      return 1;
  }
  return 0;
}

// Pid 0 is the idle task, or one outside our pid namespace.
INLINE int is_wanted(u32 pid) {
  if (!pid || (settings.has_exclusions && is_target(MAX_PIDS + pid)))
    return 0;
  return !settings.only_targets || is_target(pid) || descends_from_target(get_current_task());
}

INLINE u64 lock_sequence(struct task_struct *task) {
  struct mm_struct *mm = LOAD(task->mm);
  struct mm_struct___seqcount *newer = (void *)mm;
  if (HAS_FIELD(newer->mm_lock_seq.sequence))
    return PROBE(newer->mm_lock_seq.sequence);
  return HAS_FIELD(mm->mm_lock_seq) ? (u32)PROBE(mm->mm_lock_seq) : 0;
}

// Something that changes with each exec. A new address space is made while the old one still exists, so it lies
// elsewhere, and has its stack at another random place.
INLINE u64 exec_id(struct task_struct *task) {
  if (HAS_USUAL_FIELD(task->self_exec_id))
    return LOAD(task->self_exec_id);
  struct mm_struct *mm = PROBE(task->mm);
  return (u64)mm << 16 ^ PROBE(mm->start_stack);
}

// Reads all of a stamp but its lock sequence, which costs a call and is seldom needed.
INLINE void read_stamp(struct stamp *stamp, struct task_struct *task) {
  struct task_struct *leader = LOAD(task->group_leader);
  struct mm_struct *mm = LOAD(task->mm);
  stamp->start_time = LOAD(leader->start_time);
  stamp->exec_id = exec_id(task);
  stamp->exec_vm = LOAD(mm->exec_vm);
}

// Where in the arena user space has published something under `pid`, or 0.
INLINE u32 published_position(u32 pid) {
  struct bucket *bucket = element(&processes, pid % BUCKETS);
  for (u64 i = 0; bucket && i < BUCKET_SLOTS; i++) {
    u64 slot = READ_ONCE(bucket->slots[i]);
    if (slot >> 32 == pid)
      return slot;
  }
  return 0;
}

// Whether the process is still published. User space frees tables without waiting for walks, so only then is what we
// have read of them sure to be right. arm64 may reorder loads, and this one must follow those. So its address is made
// to depend on `result`, which they have led to.
INLINE int is_still_published(struct cpu *cpu, struct process *process, u64 result) {
  u64 zero = 0;
  if (HAS_LINK_REGISTER) {
    zero = result;
    ZERO_AFTER(zero);
  }
  asm volatile("" ::: "memory");
  return READ_ONCE(process[zero].generation) == cpu->sample.generation;
}

// Points the walk at the current process's mappings. Null if they are not published, or may be out of date.
INLINE struct process *enter_process(struct cpu *cpu, struct task_struct *task) {
  u32 position = published_position(cpu->sample.pid);
  OPAQUE(position);
  struct process *process = position ? in_arena(position) : 0;
  if (!process)
    return 0;
  u64 generation = READ_ONCE(process->generation);
  struct stamp now;
  read_stamp(&now, task);
  now.lock_sequence = process->strict ? lock_sequence(task) : 0;
  if (!generation || now.start_time != process->stamp.start_time || now.exec_id != process->stamp.exec_id ||
      now.exec_vm != process->stamp.exec_vm || now.lock_sequence != process->stamp.lock_sequence)
    return 0;
  cpu->sample.generation = generation;
  cpu->mappings = position + sizeof *process;
  cpu->mapping_count = process->mapping_count;
  cpu->keeps_pointers = process->has_request & process->has_runtime_frames;
  if (UNLIKELY(cpu->generation != generation)) {
    cpu->generation = generation;
    cpu->mapping_bytes = 0;
    cpu->old_frame_count = 0;
  }
  return process;
}
