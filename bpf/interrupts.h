// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells a wake-up by the current thread from one by an interrupt that has only borrowed the thread's CPU. No helper
// says which it is, so these programs follow the tracepoints that they are named after.
#pragma once
#include "state.h"

SHARED_ARRAY(sizeof(struct interrupts), 1) interrupts SECTION(".maps");

// From include/linux/interrupt.h.
enum { TIMER_SOFTIRQ = 1, NET_RX_SOFTIRQ = 3, HRTIMER_SOFTIRQ = 8 };

INLINE struct interrupts *own_interrupts(void) { return element(&interrupts, get_smp_processor_id()); }

// Defines a program that notes the current task in `field` as a handler starts, and one that clears it at the end.
#define FOLLOW_HANDLER(entry, exit, field)                                                                             \
  SECTION("raw_tracepoint") int entry(u64 *arguments) {                                                                \
    struct interrupts *now = own_interrupts();                                                                         \
    if (now)                                                                                                           \
      now->field = get_current_task();                                                                                 \
    return 0;                                                                                                          \
  }                                                                                                                    \
  SECTION("raw_tracepoint") int exit(u64 *arguments) {                                                                 \
    struct interrupts *now = own_interrupts();                                                                         \
    if (now)                                                                                                           \
      now->field = 0;                                                                                                  \
    return 0;                                                                                                          \
  }

FOLLOW_HANDLER(on_hrtimer_expire_entry, on_hrtimer_expire_exit, in_timer)
FOLLOW_HANDLER(on_irq_handler_entry, on_irq_handler_exit, in_device)

SECTION("raw_tracepoint") int on_softirq_entry(u64 *arguments) {
  struct interrupts *now = own_interrupts();
  if (now) {
    now->softirq = arguments[0];
    now->in_softirq = get_current_task();
  }
  return 0;
}

SECTION("raw_tracepoint") int on_softirq_exit(u64 *arguments) {
  struct interrupts *now = own_interrupts();
  if (!now)
    return 0;
  now->in_softirq = 0;
  if (now->softirq == NET_RX_SOFTIRQ)
    now->sender = 0;
  return 0;
}

// A packet for this machine itself, over loopback or veth, is received in a soft interrupt before its sender's system
// call returns. Whoever that wakes was woken by the sender.
SECTION("raw_tracepoint") int on_netif_rx(u64 *arguments) {
  struct interrupts *now = own_interrupts();
  u64 task = get_current_task();
  if (now && now->in_timer != task && now->in_device != task && now->in_softirq != task)
    now->sender = task;
  return 0;
}

// One of the WAKE_BY_* values.
INLINE u32 source_of_wake(void) {
  struct interrupts *now = own_interrupts();
  u64 task = get_current_task();
  if (!now)
    return WAKE_BY_INTERRUPT;
  // On arm64 the clock is a device, whose handler runs the timers. A timer that runs in a soft interrupt is the other
  // way round: a device's handler may have interrupted it.
  int may_be_interrupted = now->in_softirq == task && now->softirq == HRTIMER_SOFTIRQ;
  if (now->in_device == task && (now->in_timer != task || may_be_interrupted))
    return WAKE_BY_INTERRUPT;
  if (now->in_timer == task)
    return WAKE_BY_TIMER;
  if (now->in_softirq != task) {
    // The idle task does nothing of its own.
    return PROBE(((struct task_struct *)task)->pid) ? WAKE_BY_THREAD : WAKE_BY_INTERRUPT;
  }
  if (now->softirq == NET_RX_SOFTIRQ)
    return now->sender == task ? WAKE_BY_THREAD : WAKE_BY_NETWORK;
  return now->softirq == TIMER_SOFTIRQ ? WAKE_BY_TIMER : WAKE_BY_INTERRUPT;
}
