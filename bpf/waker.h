// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells user space who has woken one of the targets' threads.
#pragma once
#include "interrupts.h"
#include "thinning.h"
#include "wakeup.h"

HELPER(16, long, get_current_comm, (void *to, u32 size));

// Sends the record of a wake-up, and says whether the waker's stack is to follow.
GLOBAL int send_wake(u32 cpu_number, u32 woken_pid, u32 woken_tid) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct sample *sample = &cpu->sample;
  identify(sample, current_task());
  sample->time = ktime_get_ns();
  sample->period = 0;
  struct wake wake = {.kind = RECORD_WAKE,
                      .cpu = cpu_number,
                      .pid = sample->pid,
                      .time = sample->time,
                      .tid = sample->tid,
                      .source = source_of_wake(),
                      .woken_pid = woken_pid,
                      .woken_tid = woken_tid};
  get_current_comm(wake.name, sizeof wake.name);
  wake.has_stack = wake.source == WAKE_BY_THREAD && wake.pid != settings.own_pid && is_wanted(wake.pid) &&
                   is_waker_worth_walking(woken_tid, wake.time);
  cpu->is_urgent = 0;
  // The rest of the ring is kept for samples. A wait whose record is missing has no waker.
  if (ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.copy_limit)
    return 0;
  return send_record(&ring, &wake, sizeof wake, choose_wakeup(cpu, sizeof wake)) && wake.has_stack;
}
