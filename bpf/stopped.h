// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads the registers of a thread that is waiting, of which /proc shows only two. User space runs this itself, and
// checks the result against those two.
#pragma once
#include "state.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct fdtable {
  struct file **fd;
};
struct files_struct {
  struct fdtable *fdt;
};
struct proc_inode {
  struct pid *pid;
  struct inode vfs_inode;
};
struct hlist_node {
  struct hlist_node *next;
};
struct hlist_head {
  struct hlist_node *first;
};
struct pid___tasks {
  struct hlist_head tasks[1];
};
struct task_struct___links {
  struct files_struct *files;
  struct hlist_node pid_links[1];
};
#pragma clang attribute pop

#define CONTAINER_OF(pointer, type, field) ((void *)(pointer) - FIELD_OFFSET(type, field))

// The task whose folder in /proc the calling process has open as `descriptor`.
INLINE struct task_struct *task_behind(u32 descriptor) {
  struct files_struct *files = PROBE(((struct task_struct___links *)get_current_task())->files);
  struct fdtable *table = PROBE(files->fdt);
  struct file **all = PROBE(table->fd), *file = PROBE(all[descriptor]);
  struct proc_inode *folder = CONTAINER_OF(PROBE(file->f_inode), struct proc_inode, vfs_inode);
  struct pid___tasks *pid = (void *)PROBE(folder->pid);
  return CONTAINER_OF(PROBE(pid->tasks[0].first), struct task_struct___links, pid_links);
}

// Where in its kernel stack every task has its saved registers.
INLINE u64 saved_registers_offset(void) {
  if (!HAS_HELPER(task_pt_regs))
    return settings.kernel_stack_bytes - saved_registers_bytes();
  // The verifier allows no arithmetic on the helper's pointer, but does on a copy of its bits.
  void *own = task_pt_regs(get_current_task_btf());
  return (u64)PROBE(own) - (u64)PROBE(((struct task_struct *)get_current_task())->stack);
}

SECTION("raw_tracepoint") int read_stopped(u64 *arguments) {
  struct stopped *result = element(&stopped, 0);
  if (!result)
    return 0;
  struct task_struct *task = task_behind(arguments[0]);
  struct registers saved;
  probe_read_kernel(&saved, sizeof saved, PROBE(task->stack) + saved_registers_offset());
  copy_registers(result->registers, &saved);
  result->pc = saved.ip;
  result->thread_pointer = thread_pointer(task);
  result->shadow_pointer = saved_shadow_pointer(task);
  return 0;
}
