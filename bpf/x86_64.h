// SPDX-License-Identifier: MIT OR GPL-2.0
// Registers and stacks on x86-64.
#pragma once
#include "kernel.h"

// DWARF numbers.
enum { RESULT = 0, EXTRA = 3, FP = 6, SP = 7, GOROUTINE = 14, HAS_LINK_REGISTER = 0, RED_ZONE = 128 };

// Other CPUs see stores in the order in which they were made.
enum { KEEPS_STORES_IN_ORDER = 1 };

// arch/x86/include/uapi/asm/ptrace.h
struct registers {
  u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

// struct bpf_perf_event_data. The verifier finds a context argument by this name.
struct bpf_perf_event_data {
  struct registers registers;
  u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_struct {
  unsigned long fsbase;
};
struct task_struct___thread {
  struct thread_struct thread;
};
#pragma clang attribute pop

enum { USER_CS = 0x33, USER32_CS = 0x23, USER_DS = 0x2b };
enum { SYS_CLONE = 56, SYS_EXECVE = 59, SYS_EXECVEAT = 322, SYS_CLONE3 = 435 };

// With FRED, the upper bits of these two words hold other things.
INLINE u16 code_segment(const volatile struct registers *from) { return from->cs; }
INLINE int in_user_mode(const volatile struct registers *from) { return code_segment(from) & 3; }
INLINE int is_32_bit(const volatile struct registers *from) { return code_segment(from) == USER32_CS; }

INLINE void copy_registers(u64 *to, const volatile struct registers *from) {
  to[0] = from->ax;
  to[1] = from->dx;
  to[2] = from->cx;
  to[3] = from->bx;
  to[4] = from->si;
  to[5] = from->di;
  to[6] = from->bp;
  to[7] = from->sp;
  to[8] = from->r8;
  to[9] = from->r9;
  to[10] = from->r10;
  to[11] = from->r11;
  to[12] = from->r12;
  to[13] = from->r13;
  to[14] = from->r14;
  to[15] = from->r15;
}

// Reads the registers that the current task saved when it entered the kernel. False if they belong to no user stack.
INLINE int read_saved_registers(struct registers *to) {
  if (HAS_HELPER(task_pt_regs)) {
    probe_read_kernel(to, sizeof *to, task_pt_regs(get_current_task_btf()));
  } else {
    // Before Linux 5.15, or without BTF: they end the kernel stack, which has 16 KiB, or 32 KiB with KASAN.
    struct task_struct *task = (struct task_struct *)get_current_task();
    void *stack = PROBE(task->stack);
    probe_read_kernel(to, sizeof *to, stack + settings.kernel_stack_bytes - sizeof *to);
    if (to->ss != USER_DS)
      probe_read_kernel(to, sizeof *to, stack + (32 << 10) - sizeof *to);
  }
  // A new thread, in which `clone` returns 0, has no frame on its stack yet.
  if (!to->ax && (to->orig_ax == SYS_CLONE3 || (to->orig_ax == SYS_CLONE && to->si)))
    return 0;
  // Inside exec, the registers may be the old program's.
  if (!settings.is_at_call_entry && (to->orig_ax == SYS_EXECVE || to->orig_ax == SYS_EXECVEAT))
    return 0;
  // copy_thread() zeroes ip and sp for io_uring's workers.
  return in_user_mode(to) && to->sp;
}

// How much higher the stack pointer is after a function's return than at its entry.
enum { RETURN_POPS = 8 };

// At a function's entry.
INLINE u64 return_address(const struct registers *from) {
  u64 address = 0;
  probe_read_user(&address, sizeof address, from->sp);
  return address;
}

INLINE u64 saved_registers_bytes(void) { return sizeof(struct registers); }

// glibc and musl put a thread's control block just above its stack.
INLINE u64 thread_pointer(struct task_struct *task) {
  return PROBE(((struct task_struct___thread *)task)->thread.fsbase);
}

// This is not read here. It could not be tested, since Bochs loses a shadow stack when the kernel switches tasks.
INLINE u64 saved_shadow_pointer(struct task_struct *task) { return 0; }

// How far below the thread pointer the control block may start. Its address is what `pthread_self` returns.
enum { THREAD_BELOW_POINTER = 0 };

// Where the control block points to the thread's vector of modules that have thread-local variables.
enum { MODULES_IN_TLS = 8 };

// Where glibc's control block has the thread's id.
enum { TID_IN_THREAD = 0x2d0 };

// Where a program that was built with -fsplit-stack keeps the limit of its current segment, from the thread pointer.
enum { SEGMENT_LIMIT_IN_TLS = 0x70 };

// Where a Go program keeps the running goroutine, from the thread pointer.
enum { GOROUTINE_IN_TLS = -8 };

// Only arm64 has vectors whose length is not fixed.
INLINE u64 vector_granules(void) { return 0; }

// Only arm64 signs return addresses.
INLINE u64 stripped(u64 pc) { return pc; }

// The registers in the ucontext_t that a signal handler returns to.
enum { SIGNAL_REGISTERS_AT = 40 };
struct signal_registers {
  u64 r8, r9, r10, r11, r12, r13, r14, r15, di, si, bp, bx, dx, ax, cx, sp, ip;
};

INLINE void copy_signal_registers(u64 *to, const struct signal_registers *from) {
  to[0] = from->ax;
  to[1] = from->dx;
  to[2] = from->cx;
  to[3] = from->bx;
  to[4] = from->si;
  to[5] = from->di;
  to[6] = from->bp;
  to[7] = from->sp;
  __builtin_memcpy(&to[8], &from->r8, 8 * sizeof *to);
}

// A frame in the rule cache. Its return address is its last word, and the saved registers are near.
struct shape {
  u16 size;
  u8 fp, extra;
};

// The numbers are words: the frame's size, and how far below the CFA each register is saved, or 0. False if they do not
// fit.
INLINE int pack_shape(struct shape *shape, u32 size, u32 pc, u32 fp, u32 extra) {
  *shape = (struct shape){.size = size, .fp = fp, .extra = extra};
  return size - 1 < 0xffff && pc == 1 && (fp | extra) < 32;
}

// The words between the return address and the CFA. The other slots count down from below them.
INLINE u64 gap_words(const struct shape *shape) { return 0; }
INLINE u64 fp_slot(const struct shape *shape) { return shape->fp; }
INLINE u64 extra_slot(const struct shape *shape) { return shape->extra; }
