// SPDX-License-Identifier: MIT OR GPL-2.0
// Registers and stacks on arm64.
#pragma once
#include "kernel.h"

// DWARF numbers. The extra register is the link register.
enum { RESULT = 0, EXTRA = 30, FP = 29, SP = 31, GOROUTINE = 28, HAS_LINK_REGISTER = 1, RED_ZONE = 0 };

// Other CPUs may see stores in any order, and BPF has no barrier here before Linux 5.18.
enum { KEEPS_STORES_IN_ORDER = 0 };

// struct user_pt_regs, in arch/arm64/include/uapi/asm/ptrace.h
struct registers {
  u64 x[31], sp, ip, pstate;
};

// struct bpf_perf_event_data. The verifier finds a context argument by this name.
struct bpf_perf_event_data {
  struct registers registers;
  u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs {
  s32 syscallno;
};
struct thread_struct {
  struct {
    unsigned long tp_value;
  } uw;
  // The length of SVE's vectors in bytes: before Linux 5.16, and since, followed by SME's.
  u32 sve_vl;
  u32 vl[2];
  u32 gcs_el0_mode;
  u64 gcspr_el0;
};
struct task_struct___thread {
  struct thread_struct thread;
};
#pragma clang attribute pop

enum { PSTATE_LEVEL = 0xf, PSTATE_32_BIT = 0x10 };
enum { SYS_CLONE = 220, SYS_EXECVE = 221, SYS_EXECVEAT = 281, SYS_CLONE3 = 435 };

INLINE int in_user_mode(const volatile struct registers *from) { return !(from->pstate & PSTATE_LEVEL); }
INLINE int is_32_bit(const volatile struct registers *from) { return from->pstate & PSTATE_32_BIT; }

INLINE void copy_registers(u64 *to, const volatile struct registers *from) {
#pragma unroll
  for (u64 i = 0; i < SP; i++)
    to[i] = from->x[i];
  to[SP] = from->sp;
}

// How much higher the stack pointer is after a function's return than at its entry.
enum { RETURN_POPS = 0 };

// At a function's entry.
INLINE u64 return_address(const struct registers *from) { return from->x[30]; }

INLINE u64 saved_registers_bytes(void) { return SIZE_OF_TYPE(struct pt_regs); }

// Reads the registers that the current task saved when it entered the kernel. False if they belong to no user stack.
INLINE int read_saved_registers(struct registers *to) {
  struct pt_regs *saved;
  if (HAS_HELPER(task_pt_regs)) {
    saved = task_pt_regs(get_current_task_btf());
    OPAQUE(saved);
  } else {
    // Before Linux 5.15, or without BTF: they end the kernel stack, which has 16 KiB or a page.
    struct task_struct *task = (struct task_struct *)get_current_task();
    saved = PROBE(task->stack) + settings.kernel_stack_bytes - saved_registers_bytes();
  }
  probe_read_kernel(to, sizeof *to, saved);
  s32 call = PROBE(saved->syscallno);
  // A new thread, in which `clone` returns 0, has no frame on its stack yet.
  if (!to->x[0] && (call == SYS_CLONE3 || (call == SYS_CLONE && to->x[1])))
    return 0;
  // Inside exec, the registers may be the old program's.
  if (!settings.is_at_call_entry && (call == SYS_EXECVE || call == SYS_EXECVEAT))
    return 0;
  // io_uring's workers have the kernel's level.
  return in_user_mode(to) && (to->sp || is_32_bit(to));
}

// glibc and musl put a thread's control block just above its stack. This is its value at the last switch of tasks.
INLINE u64 thread_pointer(struct task_struct *task) {
  return PROBE(((struct task_struct___thread *)task)->thread.uw.tp_value);
}

// Where the guarded control stack of a task that is not running has its innermost entry, or 0 if it has none.
INLINE u64 saved_shadow_pointer(struct task_struct *task) {
  enum { IS_ON = 1 };
  struct task_struct___thread *saved = (void *)task;
  if (!HAS_FIELD(saved->thread.gcspr_el0) || !(PROBE(saved->thread.gcs_el0_mode) & IS_ON))
    return 0;
  return PROBE(saved->thread.gcspr_el0);
}

// How far below the thread pointer the control block may start. Its address is what `pthread_self` returns.
enum { THREAD_BELOW_POINTER = 4096 };

// Where glibc's control block points to the thread's vector of modules that have thread-local variables.
enum { MODULES_IN_TLS = 0 };

// Where glibc's control block has the thread's id.
enum { TID_IN_THREAD = 0xd0 };

// No compiler splits stacks here.
enum { SEGMENT_LIMIT_IN_TLS = 0 };

// Where a Go program that calls C keeps the running goroutine, from the thread pointer.
enum { GOROUTINE_IN_TLS = 16 };

// The length of the current thread's scalable vectors, in 8-byte granules, or 0 if this kernel does not show it.
INLINE u64 vector_granules(void) {
  struct task_struct___thread *task = (void *)get_current_task();
  if (HAS_FIELD(task->thread.sve_vl))
    return PROBE(task->thread.sve_vl) / 8;
  return HAS_USUAL_FIELD(task->thread.vl) ? PROBE(task->thread.vl[0]) / 8 : 0;
}

// Removes the authentication code that a return address may carry.
INLINE u64 stripped(u64 pc) { return pc & settings.code_mask; }

// The registers in the frame that a signal handler returns to.
enum { SIGNAL_REGISTERS_AT = 312 };
struct signal_registers {
  u64 values[REGISTER_COUNT], ip;
};

INLINE void copy_signal_registers(u64 *to, const struct signal_registers *from) {
  __builtin_memcpy(to, from->values, sizeof from->values);
}

// A frame in the rule cache. Its record, the caller's x29 and then the return address, can be anywhere in it.
struct shape {
  u16 size, gap;
};

// The numbers are words: the frame's size, and how far below the CFA each register is saved, or 0. False if they do not
// fit.
INLINE int pack_shape(struct shape *shape, u32 size, u32 pc, u32 fp, u32 extra) {
  u32 gap = pc ? pc - 1 : 0;
  *shape = (struct shape){.size = size, .gap = gap};
  return (size | gap) <= 0xffff && (!fp || (pc && fp == pc + 1)) && !extra;
}

// The words between the return address and the CFA. The other slots count down from below them.
INLINE u64 gap_words(const struct shape *shape) { return shape->gap; }
INLINE u64 fp_slot(const struct shape *shape) { return 2; }
INLINE u64 extra_slot(const struct shape *shape) { return 0; }
