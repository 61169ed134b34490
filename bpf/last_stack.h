// SPDX-License-Identifier: MIT OR GPL-2.0
// Checks the outer frames of a stack in place of walking them. They are mostly those of the CPU's last sample.
//
// A simple step depends only on the frame's pc, its stack pointer, perhaps its frame pointer, and the one or two words
// that it reads. So we keep the last stack's frames, with where those words lay. Before a walk, we compare the words
// from the root inwards until one has changed, which takes no rule. If the walk then comes to an unchanged frame, and
// has its registers, it has *joined* the last stack: every further step would be the same, so those frames are kept.
#pragma once
#include "table.h"
#include "window.h"

enum {
  OLD_FRAMES_PER_GROUP = 32,
  OLD_FRAME_GROUPS = MAX_FRAMES / OLD_FRAMES_PER_GROUP,
  // A stack pointer that is further than this below the last sample's is taken to be on another.
  SAME_STACK_REACH = 32 << 10,
  MAX_FRAMES_PASSED = 8,
};

INLINE struct old_frame *old_frame_at(struct cpu *cpu, u64 index) {
  return &cpu->old_frames[bounded(index, MAX_FRAMES)];
}

INLINE u64 end_of_words(const struct old_frame *old) { return old->sp - (HAS_LINK_REGISTER ? old->gap_words * 8 : 0); }

// At least as many words below that end as are compared. A bitwise or gives that without a branch.
INLINE u64 words_to_check(const struct old_frame *old) { return old->fp_slot | 1; }

// Makes the window hold the words of the next old frame to check, and as much below as is likely to be of use.
GLOBAL int move_window_down(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct old_frame *old = old_frame_at(cpu, cpu->unchanged_frames),
                   *callee = old_frame_at(cpu, cpu->unchanged_frames + 1);
  u64 end = end_of_words(old), start = end - words_to_check(old) * 8;
  // The read stops at the start of the page: the one before may be untouched, and one fault fails the whole read.
  if (end - end_of_words(callee) < LARGE_FRAME) {
    u64 floor = stack_floor(cpu);
    start = start - floor < start % CHUNK ? floor : start & -CHUNK;
  }
  return fill_window(cpu, start, end);
}

// Counts on in `cpu->unchanged_frames`. False when there is no more to do.
GLOBAL int check_old_frames(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 index = cpu->unchanged_frames;
  for (u64 i = 0; i < OLD_FRAMES_PER_GROUP; i++) {
    const struct old_frame *old = old_frame_at(cpu, index);
    u64 end = end_of_words(old);
    if (index >= cpu->old_frame_count || old->sp < cpu->registers[SP])
      return 0;
    if (UNLIKELY(!window_holds(cpu, end, words_to_check(old))) && !move_window_down(cpu_number))
      return 0;
    u64 top = window_index(cpu, end);
    if (stripped(window_word(cpu, top - 1)) != old->frame)
      return 0;
    if (old->fp_slot && window_word(cpu, top - old->fp_slot) != old->fp)
      return 0;
    cpu->unchanged_frames = ++index;
  }
  return 1;
}

// Has the walk stop at the innermost unchanged frame.
INLINE void aim_at_join(struct cpu *cpu) {
  u64 count = READ_ONCE(cpu->unchanged_frames);
  cpu->join_sp = count ? old_frame_at(cpu, count - 1)->sp : ~0ull;
}

// Finds how much of the last stack the words still bear out. This may move the window.
GLOBAL int check_last_stack(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  cpu->unchanged_frames = 0;
  u64 last_leaf = cpu->last_leaf;
  cpu->last_leaf = cpu->registers[SP];
  if (last_leaf < cpu->registers[SP] + SAME_STACK_REACH) {
    for (u64 i = 0; i < OLD_FRAME_GROUPS; i++)
      if (!check_old_frames(cpu_number))
        break;
  }
  aim_at_join(cpu);
  return 0;
}

// Is called when the walk has come up to `cpu->join_sp`. END_ROOT if it has joined the last stack.
GLOBAL int join_last_stack(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CUT_OVERLOADED;
  // The words of a frame that has returned may linger unchanged, inside a larger frame that has taken its place.
  u64 sp = cpu->registers[SP];
  for (u64 i = 0; i < MAX_FRAMES_PASSED && READ_ONCE(cpu->join_sp) < sp; i++) {
    cpu->unchanged_frames--;
    aim_at_join(cpu);
  }
  if (READ_ONCE(cpu->join_sp) != sp)
    return GO_ON;

  u64 outer_frames = READ_ONCE(cpu->unchanged_frames) - 1;
  const struct old_frame *old = old_frame_at(cpu, outer_frames);
  if (old->frame != last_frame(cpu) || cpu->sample.user_frames + outer_frames > MAX_FRAMES)
    return GO_ON;
  int needs_fp = outer_frames && old_frame_at(cpu, outer_frames - 1)->callee_needs_fp;
  if (needs_fp && (!(cpu->known & BIT(FP)) || cpu->registers[FP] != old->fp))
    return GO_ON;
  cpu->sample.kept_frames = outer_frames;
  cpu->root = cpu->old_frames[0].sp;
  return END_ROOT;
}

// Makes the stack of a walk that has reached its root the last stack. Its kept frames are in place already.
GLOBAL int keep_as_last_stack(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 count = cpu->sample.kept_frames, index = cpu->sample.user_frames;
  if (cpu->agreed_frames > count)
    cpu->agreed_frames = count;
  u64 needs_fp = count ? old_frame_at(cpu, count - 1)->callee_needs_fp : 0;
  for (u64 i = 0; i < LOGGED_STEPS && index > READ_ONCE(cpu->first_checkable); i++) {
    index--;
    const struct logged_step *step = &cpu->steps[bounded(index, LOGGED_STEPS)];
    u64 sets_fp = step->rule.flags / SETS_FP & 1, uses_fp = step->rule.flags / CACHED_FROM_FP & 1;
    struct old_frame *old = old_frame_at(cpu, count++);
    old->frame = cpu->frames[bounded(index, MAX_FRAMES)];
    old->sp = step->sp;
    old->fp = step->fp;
    old->gap_words = gap_words(&step->rule.shape);
    // These products of bits spare the verifier some branches.
    u64 checks_fp = sets_fp & needs_fp;
    OPAQUE(checks_fp);
    old->fp_slot = fp_slot(&step->rule.shape) * checks_fp;
    needs_fp = uses_fp | (needs_fp & ~sets_fp);
    old->callee_needs_fp = needs_fp;
  }
  cpu->old_frame_count = count;
  return 0;
}

// False when no more than `limit` frames are still kept.
GLOBAL int unfold_group(u32 cpu_number, u64 limit) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  u64 kept = cpu->sample.kept_frames, index = cpu->sample.user_frames;
  for (u64 i = 0; i < OLD_FRAMES_PER_GROUP && kept > limit; i++) {
    const struct old_frame *old = old_frame_at(cpu, --kept);
    cpu->frames[bounded(index, MAX_FRAMES)] = old->frame;
    note_stack_pointer(cpu, index++, old->sp);
  }
  cpu->sample.kept_frames = kept;
  cpu->sample.user_frames = index;
  return kept > limit;
}

GLOBAL int unfold_all_groups(u32 cpu_number, u64 limit) {
  for (u64 i = 0; i < OLD_FRAME_GROUPS; i++)
    if (!unfold_group(cpu_number, limit))
      break;
  return 0;
}

// Adds kept frames to the sample's own, until no more than `limit` are left.
INLINE void unfold_kept_frames(struct cpu *cpu, u32 cpu_number, u64 limit) {
  if (UNLIKELY(READ_ONCE(cpu->sample.kept_frames) > limit))
    unfold_all_groups(cpu_number, limit);
}
