// SPDX-License-Identifier: MIT OR GPL-2.0
// The little that the walker needs of the kernel: helpers, map types, and a few fields that CO-RE relocates.
#pragma once
#include "layout.h"

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
// The verifier checks a global function once, on its own, however often it is called. That is what lets plain loops
// reach 1,024 frames on Linux 5.10, where such a function takes only numbers and the program's context.
#define GLOBAL __attribute__((noinline))

// What only BPF has. crates/replay compiles the walker for the host, and defines these macros and the helpers itself.
#ifdef __bpf__
#define HELPER(number, result, name, parameters) static result(*const name) parameters = (void *)number
#define HAS_HELPER(name) __builtin_preserve_enum_value(*(enum bpf_func_id *)BPF_FUNC_##name, 0)
#define HAS_FIELD(field) __builtin_preserve_field_info(field, 2)
// For a field that every release has, but that a vendor may have moved or that cannot be found without BTF.
#define HAS_USUAL_FIELD(field) HAS_FIELD(field)
#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define SIZE_OF_TYPE(type) __builtin_preserve_type_info(*(type *)0, 1)
// Clears a value in such a way that the processor cannot know the result before it has the value.
#define ZERO_AFTER(value) asm volatile("%0 &= 0" : "+r"(value))
// A `___flavor` of a structure names more of its fields. Without CO-RE they lie at its start, and need room there.
#define ROOM_FOR_FLAVORS
#endif

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
  u32 inum;
};
struct pid_namespace {
  struct ns_common ns;
};
struct upid {
  int nr;
  struct pid_namespace *ns;
};
struct pid {
  u32 level;
  struct upid numbers[1];
};
// The time of a file's last write has had three forms: from Linux 6.11, from 6.7, and before.
struct timespec64 {
  long tv_nsec;
};
struct inode {
  unsigned long i_ino;
  u32 i_mtime_nsec;
};
struct inode___6_7 {
  struct timespec64 __i_mtime;
};
struct inode___5_10 {
  struct timespec64 i_mtime;
};
struct file {
  struct inode *f_inode;
};
struct mm_struct {
  ROOM_FOR_FLAVORS
  struct file *exe_file;
  unsigned long exec_vm;
  unsigned long start_stack;
  int mm_lock_seq;
};
// Later kernels made the counter a seqcount_t.
struct seqcount {
  u32 sequence;
};
struct mm_struct___seqcount {
  struct seqcount mm_lock_seq;
};
struct task_struct {
  ROOM_FOR_FLAVORS
  void *stack;
  u32 flags;
  struct mm_struct *mm;
  int pid;
  int tgid;
  struct task_struct *real_parent;
  struct task_struct *group_leader;
  struct pid *thread_pid;
  u64 start_time;
  u64 self_exec_id;
};
#pragma clang attribute pop

enum bpf_func_id { BPF_FUNC_get_current_task_btf = 158, BPF_FUNC_task_pt_regs = 175 };

HELPER(1, void *, map_lookup, (void *map, const void *key));
HELPER(5, u64, ktime_get_ns, (void));
HELPER(7, u32, get_prandom_u32, (void));
HELPER(8, u32, get_smp_processor_id, (void));
HELPER(35, u64, get_current_task, (void));
HELPER(67, long, get_stack, (void *context, void *to, u32 size, u64 flags));
HELPER(112, long, probe_read_user, (void *to, u32 size, u64 from));
HELPER(113, long, probe_read_kernel, (void *to, u32 size, const void *from));
HELPER(114, long, probe_read_user_str, (void *to, u32 size, u64 from));
HELPER(130, long, ringbuf_output, (void *ring, void *data, u64 size, u64 flags));
HELPER(131, void *, ringbuf_reserve, (void *ring, u64 size, u64 flags));
HELPER(132, void, ringbuf_submit, (void *data, u64 flags));
HELPER(133, void, ringbuf_discard, (void *data, u64 flags));
HELPER(134, u64, ringbuf_query, (void *ring, u64 what));
HELPER(BPF_FUNC_get_current_task_btf, struct task_struct *, get_current_task_btf, (void));
HELPER(BPF_FUNC_task_pt_regs, void *, task_pt_regs, (struct task_struct * task));

// Reads a field through any pointer. A failed read gives 0.
#define PROBE(field)                                                                                                   \
  ({                                                                                                                   \
    typeof(field) value_;                                                                                              \
    probe_read_kernel(&value_, sizeof value_, &(field));                                                               \
    value_;                                                                                                            \
  })

// From Linux 5.11 the current task is a typed pointer, and what it leads to is read with plain loads.
INLINE struct task_struct *current_task(void) {
  return HAS_HELPER(get_current_task_btf) ? get_current_task_btf() : (struct task_struct *)get_current_task();
}
#define LOAD(field) (HAS_HELPER(get_current_task_btf) ? (field) : PROBE(field))

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
// Hides what clang knows of a value, so that a mask or a check that the verifier needs is not optimised away.
#define OPAQUE(value) asm volatile("" : "+r"(value))
#define READ_ONCE(place) (*(volatile typeof(place) *)&(place))
#define WRITE_ONCE(place, value) (*(volatile typeof(place) *)&(place) = (value))

extern const volatile struct settings settings;

enum { PF_EXITING = 0x4, PF_KTHREAD = 0x200000 };

#define MAP_NUMBER(name, value) int(*name)[value]
enum { MAP_ARRAY = 2, MAP_ARRAY_OF_MAPS = 12, MAP_RING = 27, MAP_MMAPABLE = 1 << 10 };
enum { RING_NO_WAKEUP = 1, RING_FORCE_WAKEUP = 2, RING_UNREAD_BYTES = 0, RING_BYTES = 1 };
