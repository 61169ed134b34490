// SPDX-License-Identifier: MIT OR GPL-2.0
// The kernel walker: runs on each perf sample or probed call, walks the user stack, and sends us its addresses.
#include "fast_step.h"
#include "hand_off.h"
#include "last_stack.h"
#include "prefetch.h"
#include "queue.h"
#include "request.h"
#include "step.h"
#include "stopped.h"
#include "thinning.h"
#include "wakeup.h"

char program_license[] SECTION("license") = "Dual MIT/GPL";

// A frame takes at most three turns: one to cache its rule, one to step, and one to try to join the last stack.
enum { TURNS_PER_ROUND = 56, ROUNDS = 3 * MAX_FRAMES / TURNS_PER_ROUND + 1 };

// Takes as many steps as the cache can, and then the one that it cannot.
INLINE int turn(u32 cpu_number) {
  int outcome = run_cached(cpu_number);
  if (outcome == AT_JOIN)
    return join_last_stack(cpu_number);
  return outcome >= NOT_CACHED ? step(cpu_number, outcome) : outcome;
}

GLOBAL int walk_round(u32 cpu_number) {
  int outcome = GO_ON;
  for (u64 i = 0; i < TURNS_PER_ROUND && outcome == GO_ON; i++)
    outcome = turn(cpu_number);
  return outcome;
}

GLOBAL int walk_on(u32 cpu_number) {
  int outcome = GO_ON;
  for (u64 i = 0; i < ROUNDS && outcome == GO_ON; i++)
    outcome = walk_round(cpu_number);
  return outcome == GO_ON ? CUT_TOO_DEEP : outcome;
}

// Walks from the frames and registers in the CPU's state, and says how that ended. It knows nothing of perf.
INLINE int walk(struct cpu *cpu, u32 cpu_number) {
  note_stack_pointer(cpu, 0, cpu->registers[SP]);
  cpu->first_checkable = 1;
  read_whole_stack(cpu);
  check_last_stack(cpu_number);
  read_near_leaf(cpu);
  prefetch_rules(cpu_number);
  // One turn is enough for most stacks, and with return thunks each level of calls costs as much as several frames.
  int outcome = turn(cpu_number);
  if (outcome == GO_ON)
    outcome = walk_on(cpu_number);
  if (outcome == END_ROOT)
    keep_as_last_stack(cpu_number);
  return outcome;
}

INLINE int begin_at(struct cpu *cpu, const volatile struct registers *registers) {
  copy_registers(cpu->registers, registers);
  cpu->known = ALL_KNOWN;
  cpu->frames[0] = registers->ip | INTERRUPTED;
  return is_32_bit(registers) ? CUT_NOT_64_BIT : GO_ON;
}

// Sets the walk's state to the registers with which the thread entered the kernel. Returns GO_ON if there is a stack
// to walk.
GLOBAL int begin_in_kernel(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  struct task_struct *task = current_task();
  if (LOAD(task->flags) & (PF_KTHREAD | PF_EXITING) || !read_saved_registers(&cpu->saved_registers))
    return END_NO_USER_STACK;
  return begin_at(cpu, &cpu->saved_registers);
}

// The same for a sample in either mode. It is not global, because only a kernel with BTF lets such a function take a
// context.
static __attribute__((noinline)) int begin(void *context, struct cpu *cpu, u32 cpu_number) {
  return in_user_mode(context) ? begin_at(cpu, context) : begin_in_kernel(cpu_number);
}

// What the program runs for. A uprobe's context is its registers, and a sample's is perf's structure that starts with
// them. That of a tracepoint or a kprobe serves only to get the kernel's frames, and the others have none.
enum cause { FOR_SAMPLE, FOR_PROBE, FOR_KERNEL_EVENT, FOR_WAKE, FOR_CRASH };

INLINE int begin_at_probe(struct cpu *cpu, void *context) {
  int outcome = begin_at(cpu, context);
  if (cpu->has_just_returned)
    cpu->frames[0] &= ~INTERRUPTED;
  return outcome;
}

INLINE int begin_again(void *context, enum cause cause, struct cpu *cpu, u32 cpu_number) {
  if (cause == FOR_PROBE)
    return begin_at_probe(cpu, context);
  return cause == FOR_SAMPLE ? begin(context, cpu, cpu_number) : begin_in_kernel(cpu_number);
}

// A runtime may guess how to step, so a walk that has failed after that may have gone wrong at any frame.
INLINE int is_in_doubt(struct cpu *cpu, int end) {
  return cpu->keeps_pointers && cpu->runtimes.steps_code && end != END_ROOT && end != CUT_TOO_DEEP;
}

// Walks the user stack as far as the kernel can, sends the parts of the sample, and says how the walk ended.
INLINE int user_stack(void *context, enum cause cause, struct cpu *cpu, u32 cpu_number) {
  int is_in_user_mode = cause == FOR_SAMPLE && in_user_mode(context);
  int end = is_in_user_mode ? begin_at(cpu, context) : begin_again(context, cause, cpu, cpu_number);
  cpu->sample.user_frames = end != END_NO_USER_STACK;
  cpu->sample.generation = 0;
  cpu->sample.kept_frames = 0;
  if (end != GO_ON)
    return end;

  cpu->keeps_pointers = 0;
  struct process *process = enter_process(cpu, current_task());
  // Runtimes may have a request even while the process's mappings are not published.
  int has_requests = !process || process->has_request;
  if (UNLIKELY(has_requests))
    load_requests(cpu_number);
  end = process ? walk(cpu, cpu_number) : END_HANDED_OFF;
  if (process && UNLIKELY(!is_still_published(cpu, process, last_frame(cpu)) || is_in_doubt(cpu, end))) {
    cpu->runtimes.item_words = 0;
    begin_again(context, cause, cpu, cpu_number);
    cpu->sample.user_frames = 1;
    cpu->sample.kept_frames = 0;
    end = END_HANDED_OFF;
  }
  if (UNLIKELY(has_requests)) {
    if (cpu->keeps_pointers)
      unfold_kept_frames(cpu, cpu_number, 0);
    read_runtimes(cpu_number);
  }
  if (end == END_HANDED_OFF)
    return hand_off(cpu, cpu_number) ? END_HANDED_OFF : CUT_OVERLOADED;
  if (settings.cross_check) {
    begin_again(context, cause, cpu, cpu_number);
    hand_off(cpu, cpu_number);
  }
  return end;
}

// Puts the kernel's frames after the user's, and gives the size of the sample's record.
INLINE u64 finish_sample(void *context, enum cause cause, struct cpu *cpu) {
  struct sample *sample = &cpu->sample;
  u64 frames = bounded(sample->user_frames, 2 * MAX_FRAMES);
  if (frames > MAX_FRAMES)
    return 0;
  sample->kernel_frames = 0;
  if (cause == FOR_KERNEL_EVENT || (cause == FOR_SAMPLE && !in_user_mode(context))) {
    long bytes = get_stack(context, &cpu->frames[frames], MAX_KERNEL_FRAMES * sizeof(u64), 0);
    sample->kernel_frames = bytes > 0 ? (u64)bytes / sizeof(u64) : 0;
  }
  return sizeof *sample + (frames + READ_ONCE(sample->kernel_frames)) * sizeof(u64);
}

// Completes and sends the CPU's sample, whose task, time and period the caller has set.
INLINE void take_sample(void *context, enum cause cause, struct cpu *cpu, u32 cpu_number) {
  struct sample *sample = &cpu->sample;
  sample->kind = RECORD_SAMPLE;
  sample->cpu = cpu_number;
  sample->event = settings.event;
  cpu->has_part = 0;
  cpu->is_urgent = 0;
  cpu->lacks_part = 0;
  sample->end = user_stack(context, cause, cpu, cpu_number);

  if (settings.cross_check || (sample->end == END_HANDED_OFF && !may_hand_off_wait(cpu_number)))
    cpu->is_urgent = 1;
  if (UNLIKELY(cpu->news))
    wake_for_news(cpu);

  int is_for_queue = cause == FOR_SAMPLE && may_enqueue(cpu, cpu_number);
  unfold_kept_frames(cpu, cpu_number, is_for_queue ? cpu->agreed_frames : 0);
  u64 size = finish_sample(context, cause, cpu);
  if (is_for_queue)
    enqueue(cpu_number, size);
  else if (cpu->lacks_part || !send_record(&ring, sample, size, choose_wakeup(cpu, size)))
    cpu->counters.lost++;
}

// The kernel runs this for each sample of a perf event.
SECTION("perf_event") int on_sample(struct bpf_perf_event_data *context) {
  u32 cpu_number = get_smp_processor_id();
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct sample *sample = &cpu->sample;
  cpu->counters.runs++;
  identify(sample, current_task());
  if (!is_wanted(sample->pid))
    return 0;
  sample->time = ktime_get_ns();
  sample->period = context->sample_period;
  if (!is_switch(sample) || !is_thinned_out(cpu_number))
    take_sample(context, FOR_SAMPLE, cpu, cpu_number);
  return 0;
}

// Gives the number of a state that no other run of the probe's program is using, or -1. A run can be preempted but
// stays on its CPU, so if two want the same state, the later one sees both claims and moves on.
GLOBAL int claim_state(void) {
  u32 number = settings.first_probe_state + get_smp_processor_id();
  for (u64 i = 0; i < STATES_FOR_PROBES; i++) {
    struct cpu *cpu = element(&cpus, number);
    if (!cpu)
      break;
    __sync_fetch_and_add(&cpu->claims, 1);
    if (READ_ONCE(cpu->claims) == 1)
      return number;
    __sync_fetch_and_add(&cpu->claims, -1);
    if (i == STATES_FOR_PROBES - 1)
      __sync_fetch_and_add(&cpu->counters.lost, 1);
    number += settings.cpu_count;
  }
  return -1;
}

// Counts a call of the probed function, and says whether it is the one in `call_period` that is sampled.
INLINE int count_call(struct cpu *cpu) {
  u64 *calls = &cpu->calls[bounded(settings.event, MAX_EVENTS)];
  if (++*calls < settings.call_period)
    return 0;
  *calls = 0;
  return 1;
}

// The kernel runs a probe's program in any process, even if its event was opened for only one.
INLINE void take_call(void *context, enum cause cause) {
  u32 cpu_number = claim_state();
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return;
  struct sample *sample = &cpu->sample;
  identify(sample, current_task());
  if (sample->pid != settings.own_pid && is_wanted(sample->pid) && count_call(cpu)) {
    sample->time = ktime_get_ns();
    sample->period = settings.call_period;
    take_sample(context, cause, cpu, cpu_number);
  }
  __sync_fetch_and_add(&cpu->claims, -1);
}

SECTION("uprobe") int on_call(struct registers *context) {
  take_call(context, FOR_PROBE);
  return 0;
}

// crates/replay, which compiles this file for the host, has none of the next programs.
#ifdef __bpf__
#include "heap.h"
#include "survey.h"
#include "waker.h"

// This is loaded for tracepoints and for kprobes. Returning 0 would hide the event from every other user of perf.
SECTION("tracepoint") int on_kernel_event(void *context) {
  take_call(context, FOR_KERNEL_EVENT);
  return 1;
}

// The kernel runs this at its tracepoint `sched_waking`, for every wake-up on the machine, as the waker. The argument
// is the task that is woken.
SECTION("raw_tracepoint") int on_sched_waking(u64 *arguments) {
  struct task_struct *woken = (struct task_struct *)arguments[0];
  u32 pid = settings.pid_namespace ? visible_id((u64)PROBE(woken->group_leader)) : PROBE(woken->tgid);
  if (!pid || (settings.only_targets && !is_target(pid) && !descends_from_target((u64)woken)))
    return 0;
  // An interrupt has come before the thread could leave its CPU.
  if ((u64)woken == get_current_task())
    return 0;
  u32 cpu_number = claim_state();
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  if (send_wake(cpu_number, pid, visible_id((u64)woken)))
    take_sample(0, FOR_WAKE, cpu, cpu_number);
  __sync_fetch_and_add(&cpu->claims, -1);
  return 0;
}

// The kernel runs this at each probe of the heap.
SECTION("uprobe") int on_heap(struct registers *context) {
  struct sample task;
  identify(&task, current_task());
  const struct site *site = current_site(context);
  struct heap_event event = {.kind = RECORD_HEAP, .pid = task.pid};
  if (!site || !is_wanted(task.pid) || !read_site(context, site, task.tid, &event))
    return 0;
  // The rest of the ring is kept for frees, and for samples of CPU time.
  if (ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.copy_limit) {
    count_in_note(NOTE_LOST_ALLOCATIONS);
    return 0;
  }
  u32 cpu_number = claim_state();
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  event.cpu = cpu_number;
  event.time = ktime_get_ns();
  if (send_record(&ring, &event, sizeof event, RING_NO_WAKEUP)) {
    if (event.origin == ORIGIN_FUNCTION && event.what == HEAP_ALLOCATED)
      count_in_note(NOTES_WATCHED + heap_slot(event.pid, event.address));
    cpu->sample.pid = task.pid;
    cpu->sample.tid = task.tid;
    cpu->sample.time = event.time;
    cpu->has_just_returned = site->action == SITE_RETURN;
    take_sample(context, FOR_PROBE, cpu, cpu_number);
  } else {
    cpu->counters.lost++;
  }
  __sync_fetch_and_add(&cpu->claims, -1);
  return 0;
}
#endif

// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
enum { CRASH_SIGNALS = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 11 | 1u << 31 };

// Hands the stack off from its leaf. The verifier would take as long again for a walk here.
INLINE void send_crash(struct cpu *cpu, u32 cpu_number) {
  struct sample *sample = &cpu->sample;
  if (!read_saved_registers(&cpu->saved_registers) || begin_at(cpu, &cpu->saved_registers) != GO_ON)
    return;
  sample->kind = RECORD_SAMPLE;
  sample->cpu = cpu_number;
  sample->time = ktime_get_ns();
  sample->user_frames = 1;
  sample->end = END_HANDED_OFF;
  cpu->keeps_pointers = 0;
  load_requests(cpu_number);
  read_runtimes(cpu_number);
  if (hand_off(cpu, cpu_number))
    send_record(&ring, sample, finish_sample(0, FOR_CRASH, cpu), RING_FORCE_WAKEUP);
}

// The kernel runs this at its tracepoint `signal_deliver`, in any process. The arguments are the signal, its details
// and its action, which starts with the handler. Crashes are rare, so all CPUs share the last state for them.
SECTION("raw_tracepoint") int on_signal(u64 *arguments) {
  u32 signal = arguments[0];
  u64 handler = 1;
  if (signal > 31 || !(CRASH_SIGNALS >> signal & 1))
    return 0;
  probe_read_kernel(&handler, sizeof handler, (void *)arguments[2]);
  u32 cpu_number = settings.crash_state;
  struct cpu *cpu = element(&cpus, cpu_number);
  struct sample task;
  identify(&task, current_task());
  if (handler || !cpu || !(is_target(task.pid) || descends_from_target(get_current_task())))
    return 0;
  __sync_fetch_and_add(&cpu->claims, 1);
  if (READ_ONCE(cpu->claims) == 1) {
    cpu->sample.pid = task.pid;
    cpu->sample.tid = task.tid;
    cpu->sample.fatal_signal = signal;
    send_crash(cpu, cpu_number);
  }
  __sync_fetch_and_add(&cpu->claims, -1);
  return 0;
}
