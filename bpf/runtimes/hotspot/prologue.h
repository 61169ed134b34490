// SPDX-License-Identifier: MIT OR GPL-2.0
// How much of its frame a compiled method has at the instruction that was interrupted. This knows only the usual
// prologues and epilogues of C1 and C2, and takes any other instruction for one of the body. User space follows the
// code to check each answer.
#pragma once
#include "blob.h"

// What a frame lacks. With HOTSPOT_UNSAVED it has its size, but the caller's registers are not in it yet.
enum { HOTSPOT_WHOLE, HOTSPOT_EMPTY, HOTSPOT_UNSAVED, HOTSPOT_ONLY_RECORD, HOTSPOT_UNKNOWN };

#ifdef ARCH_aarch64

// At most this much of a prologue comes after the frame is made: the check whether the method may be entered.
enum { HOTSPOT_ENTRY_BARRIER_BYTES = 48 };

INLINE int frame_in_prologue(const u64 *code, u32 frame_bytes) {
  u32 first = code[0];
  // nop; sub x9, sp, #N, lsl 12; str xzr, [x9]; sub sp, sp, #frame_bytes
  if (first == 0xd503201f || (first & 0xffc003ff) == 0xd14003e9 || first == 0xf900013f ||
      first == (0xd10003ff | frame_bytes << 10))
    return HOTSPOT_EMPTY;
  // stp x29, x30, [sp, #N]
  return (first & 0xffc07fff) == 0xa9007bfd ? HOTSPOT_UNSAVED : HOTSPOT_UNKNOWN;
}

// After the frame is gone comes a poll, and then the return: ldr x8, …; cmp sp, x8; b.hi …; ret
INLINE int frame_in_body(const u64 *code) {
  const u32 RET = 0xd65f03c0, COMPARE_SP = 0xeb2863ff;
  u32 first = code[0], second = code[0] >> 32;
  // The poll of Java 8 and 11 ends with a load into wzr.
  int ends_poll = (first & 0xff00001f) == 0x54000008 || (first & 0xffc0001f) == 0xb940001f;
  int is_before_poll = (second & 0xffc0001f) == 0xb940001f && (u32)code[1] == RET;
  if (first == RET || first == COMPARE_SP || second == COMPARE_SP || (ends_poll && second == RET) || is_before_poll)
    return HOTSPOT_EMPTY;
  return HOTSPOT_WHOLE;
}

#else

enum { HOTSPOT_ENTRY_BARRIER_BYTES = 18 };

// Whether the code starts with these bytes, which are given last first.
#define STARTS_WITH(code, count, bytes) (((code) & ((1ull << 8 * (count)) - 1)) == (bytes))

INLINE int frame_in_prologue(const u64 *code, u32 frame_bytes) {
  // push %rbp; mov %eax, -N(%rsp)
  if (STARTS_WITH(code[0], 1, 0x55) || STARTS_WITH(code[0], 3, 0x248489))
    return HOTSPOT_EMPTY;
  // mov %rbp, N(%rsp)
  if (STARTS_WITH(code[0], 4, 0x246c8948) || STARTS_WITH(code[0], 4, 0x24ac8948))
    return HOTSPOT_UNSAVED;
  // sub $N, %rsp, which makes all of the frame but the return address, or all but the record.
  u32 size = STARTS_WITH(code[0], 3, 0xec8348) ? (u8)(code[0] >> 24) : (u32)(code[0] >> 24);
  if (!STARTS_WITH(code[0] & ~0x200ull, 3, 0xec8148))
    return HOTSPOT_UNKNOWN;
  return size + 8 == frame_bytes ? HOTSPOT_EMPTY : HOTSPOT_ONLY_RECORD;
}

// After `pop %rbp` comes a poll, which differs between releases, and then the return.
INLINE int frame_in_body(const u64 *code) {
  u64 next = code[0];
  if (STARTS_WITH(next, 1, 0x5d))
    return HOTSPOT_ONLY_RECORD;
  // ret; cmp N(%r15), %rsp; test %eax, (%r10) and ret
  if (STARTS_WITH(next, 1, 0xc3) || STARTS_WITH(next, 3, 0x673b49) || STARTS_WITH(next, 3, 0xa73b49) ||
      STARTS_WITH(next, 4, 0xc3028541))
    return HOTSPOT_EMPTY;
  // ja, or test %eax, N(%rip); and then ret
  if ((STARTS_WITH(next, 2, 0x870f) || STARTS_WITH(next, 2, 0x0585)) && (u8)(next >> 48) == 0xc3)
    return HOTSPOT_EMPTY;
  // mov N(%r15), %r10, or movabs $N, %r10; and then test %eax, (%r10) and ret
  if ((STARTS_WITH(next, 3, 0x978b4d) && (u32)(next >> 56 | code[1] << 8) == 0xc3028541) ||
      (STARTS_WITH(next, 2, 0xba49) && (u32)(code[1] >> 16) == 0xc3028541))
    return HOTSPOT_EMPTY;
  return HOTSPOT_WHOLE;
}

#endif

// One of the values above, for the compiled method that was found last.
GLOBAL int frame_of_interrupted_method(u32 cpu_number, u64 pc) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 code[2] = {};
  if (!cpu || is_in_method_stubs(cpu, pc) || probe_read_user(code, sizeof code, pc))
    return HOTSPOT_UNKNOWN;
  const struct hotspot_fields *fields = &hotspot_config(cpu)->fields;
  struct hotspot_state *state = hotspot_state(cpu);
  // The low halves of addresses are enough.
  u32 begin = blob_field(state, fields->code_begin) + state->blob * (1 - fields->code_begin_is_pointer);
  u32 offset = pc - begin, complete = (u16)blob_field(state, fields->frame_complete);
  if (offset >= complete)
    return frame_in_body(code);
  // Before its verified entry, a method only checks the class of its receiver.
  if (offset < (u16)(blob_field(state, fields->verified_entry) - begin * fields->verified_entry_is_pointer))
    return HOTSPOT_EMPTY;
  int frame = frame_in_prologue(code, blob_frame_bytes(cpu));
  return frame == HOTSPOT_UNKNOWN && offset + HOTSPOT_ENTRY_BARRIER_BYTES >= complete ? HOTSPOT_WHOLE : frame;
}
