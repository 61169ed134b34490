// SPDX-License-Identifier: MIT OR GPL-2.0
// Decides which samples wake user space. Waking it costs more than many walks, so most wait for a batch.
#pragma once
#include "process.h"
#include "seen.h"

enum { MAX_WAITING_HAND_OFFS = 4, MAX_WAITING_CHUNKS = 4 };

// The flag for a sample that goes to the ring.
INLINE u64 choose_wakeup(struct cpu *cpu, u64 sample_bytes) {
  cpu->unchecked_bytes += sample_bytes;
  if (cpu->is_urgent)
    return RING_FORCE_WAKEUP;
  // Asking how full the ring is takes a call.
  if (cpu->unchecked_bytes < settings.wake_bytes / settings.cpu_count)
    return RING_NO_WAKEUP;
  cpu->unchecked_bytes = 0;
  return ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.wake_bytes ? RING_FORCE_WAKEUP : RING_NO_WAKEUP;
}

enum { NANOSECONDS_BETWEEN_NEWS = 5000000 };

// News waits only while each sample brings more. So it is told as a runtime begins to exit, while its memory is there.
INLINE void wake_for_news(struct cpu *cpu) {
  if (cpu->news == NEWS_OF_THIS_SAMPLE && cpu->sample.time - cpu->told_at < NANOSECONDS_BETWEEN_NEWS) {
    cpu->news = NEWS_OF_EARLIER_SAMPLES;
    return;
  }
  cpu->news = NEWS_NONE;
  cpu->told_at = cpu->sample.time;
  cpu->is_urgent = 1;
}

// A hash of the current process's executable, of when that was written, and of how much code the process has loaded.
// 0 if this kernel does not show that.
INLINE u64 program_key(void) {
  struct task_struct *task = (struct task_struct *)get_current_task();
  struct mm_struct *mm = PROBE(task->mm);
  if (!HAS_USUAL_FIELD(mm->exe_file))
    return 0;
  struct file *executable = PROBE(mm->exe_file);
  struct inode *inode = PROBE(executable->f_inode);
  struct inode___6_7 *older = (void *)inode;
  struct inode___5_10 *oldest = (void *)inode;
  u64 written;
  if (HAS_FIELD(inode->i_mtime_nsec))
    written = PROBE(inode->i_mtime_nsec);
  else if (HAS_FIELD(older->__i_mtime))
    written = PROBE(older->__i_mtime.tv_nsec);
  else if (HAS_FIELD(oldest->i_mtime))
    written = PROBE(oldest->i_mtime.tv_nsec);
  else
    return 0;
  return mix(mix(mix(mix(0, (u64)inode), PROBE(inode->i_ino)), written), PROBE(mm->exec_vm));
}

// A hand-off usually wakes user space, which then publishes the process. But in a storm of short processes, user space
// *rests*: it comes every few milliseconds, unasked (crates/sampler/src/events/rest.rs). A hand-off waits for that,
// unless more of them would cost more than waking, or its program is new, since that file may soon be deleted.
GLOBAL int may_hand_off_wait(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 *is_resting = element(&resting, 0);
  if (!cpu || !is_resting || !READ_ONCE(*is_resting))
    return 0;
  if (cpu->waiting_pid != cpu->sample.pid) {
    cpu->waiting_pid = cpu->sample.pid;
    cpu->waiting_hand_offs = 0;
  }
  cpu->waiting_hand_offs++;
  u64 key = program_key();
  if (!key || cpu->waiting_hand_offs > MAX_WAITING_HAND_OFFS || cpu->chunks_sent > MAX_WAITING_CHUNKS)
    return 0;
  wake_if_new(cpu, key);
  return !cpu->is_urgent;
}
