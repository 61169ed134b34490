// The sampled thread as the kernel knows it, and the helpers that lead to it.
#pragma once
#include <errno.h>
#include <string.h>

#include "check.h"

// What the test says of the thread and the sample. `Task` in src/kernel/task.rs describes the fields.
static struct {
  u64 pid, tid, parent_pid, flags, system_call;
  u64 start_time, exec_id, exec_vm, lock_sequence;
  u64 program_written_at, start_stack, thread_pointer, vector_bytes;
  u64 cpu, time, period, kernel_frames;
} given;

// The registers with which the thread left user mode.
static struct registers user_registers;

enum { KERNEL_STACK_BYTES = 16 << 10 };
#define KERNEL_TEXT 0xffffffff81000000ull

// The saved registers end the kernel stack. On arm64 the walker declares less of `pt_regs` than it reads, so there they
// reach beyond it.
static _Alignas(16) u8 kernel_stack[2 * KERNEL_STACK_BYTES];
static struct inode program_inode;
static struct file program = {.f_inode = &program_inode};
static struct mm_struct address_space = {.exe_file = &program};
static struct task_struct thread, leader, parent;

static void *saved_registers(void) { return kernel_stack + KERNEL_STACK_BYTES - saved_registers_bytes(); }

static void set_up_task(void) {
  program_inode.i_mtime_nsec = given.program_written_at;
  address_space.exec_vm = given.exec_vm;
  address_space.start_stack = given.start_stack;
  ((struct mm_struct___seqcount *)&address_space)->mm_lock_seq.sequence = given.lock_sequence;

  parent = (struct task_struct){.pid = given.parent_pid, .tgid = given.parent_pid, .group_leader = &parent};
  leader = (struct task_struct){.pid = given.pid,
                                .tgid = given.pid,
                                .real_parent = &parent,
                                .group_leader = &leader,
                                .start_time = given.start_time};
  thread = (struct task_struct){.stack = kernel_stack,
                                .flags = given.flags,
                                .mm = &address_space,
                                .pid = given.tid,
                                .tgid = given.pid,
                                .real_parent = &parent,
                                .group_leader = &leader,
                                .start_time = given.start_time + (given.tid - given.pid),
                                .self_exec_id = given.exec_id};

  _Static_assert(sizeof(struct task_struct___thread) <= sizeof thread.flavors, "ROOM_FOR_FLAVORS is too small");
  struct thread_struct *machine_state = &((struct task_struct___thread *)&thread)->thread;
#ifdef ARCH_aarch64
  machine_state->uw.tp_value = given.thread_pointer;
  machine_state->sve_vl = given.vector_bytes;
  machine_state->vl[0] = given.vector_bytes;
#else
  machine_state->fsbase = given.thread_pointer;
  user_registers.orig_ax = given.system_call;
#endif
  memcpy(saved_registers(), &user_registers, sizeof user_registers);
}

static u64 get_current_task(void) { return (u64)&thread; }

static struct task_struct *get_current_task_btf(void) {
  CHECK(!is_oldest_release);
  return &thread;
}

static void *task_pt_regs(struct task_struct *task) {
  CHECK(!is_oldest_release && task == &thread);
  return saved_registers();
}

static long probe_read_kernel(void *to, u32 size, const void *from) {
  // This is a field of a null pointer.
  if ((u64)from < 4096) {
    memset(to, 0, size);
    return -EFAULT;
  }
#ifdef ARCH_aarch64
  // Without CO-RE, `syscallno` has the address of the first register, and only its size tells the two apart.
  if (from == saved_registers() && size == sizeof(s32)) {
    *(s32 *)to = given.system_call;
    return 0;
  }
#endif
  memcpy(to, from, size);
  return 0;
}

// The kernel's frames are made up: they count upwards from KERNEL_TEXT.
static long get_stack(void *context, void *to, u32 size, u64 flags) {
  u64 *frames = memset(to, 0, size);
  u64 count = 0;
  for (; count < given.kernel_frames && count < size / sizeof *frames; count++)
    frames[count] = KERNEL_TEXT + count;
  return count * sizeof *frames;
}

static u64 ktime_get_ns(void) { return given.time; }
static u32 get_smp_processor_id(void) { return given.cpu; }
static u32 get_prandom_u32(void) { return random(); }
