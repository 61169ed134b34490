// SPDX-License-Identifier: MIT OR GPL-2.0
// A virtual thread that has waited gets its frames back from the heap a few at a time. The last of those on the stack
// returns to a stub, the return barrier, and this reads the rest (runtime/stackChunkFrameStream.inline.hpp). It has no
// twin in user space, since the thread changes them as it runs.
#pragma once
#include "blob.h"

// The entry lies beyond the arguments that the last frame has on the stack.
enum { HOTSPOT_ENTRY_SEARCH_BYTES = 256 };

// The address of the `ContinuationEntry` at or above `sp`, or 0. Twin of `find_entry` in virtual_thread.rs.
GLOBAL u64 find_continuation_entry(u32 cpu_number, u64 sp) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 entry = (sp + 15) & -16;
  for (u64 i = 0; cpu && i < HOTSPOT_ENTRY_SEARCH_BYTES / 16; i++) {
    u64 words[HOTSPOT_ENTRY_FRAME / 8] = {};
    probe_read_user(words, sizeof words, entry);
    u64 is_other = words[HOTSPOT_ENTRY_PARENT / 8] | ((u32)words[HOTSPOT_ENTRY_FLAGS / 8] ^ 1);
    OPAQUE(is_other);
    if (!is_other && is_in_cache(cpu, stripped(words[HOTSPOT_ENTRY_FRAME / 8 - 1])))
      return entry;
    entry += 16;
  }
  return 0;
}

// The object that the field at `address` refers to. Twin of `Objects::reference`.
INLINE u64 load_reference(const struct hotspot_chunks *chunks, u64 address) {
  u64 word = peek(address);
  if (chunks->oop_style == HOTSPOT_NARROW_OOPS)
    return (u32)word ? chunks->oop_base + ((u64)(u32)word << bounded(chunks->oop_shift, 64)) : 0;
  if (chunks->oop_style == HOTSPOT_PLAIN_OOPS)
    return word;
  // On x86-64 the address starts just above whichever of the bits 12 to 15 is set.
  u64 color = word & 0xf000;
  return HAS_LINK_REGISTER ? word >> 16 : word / (2 * color + !color) * !!color;
}

// The address that the slot at `slot` points to. In a chunk that is a number of words from `base`.
INLINE u64 relative_to(u64 base, u64 slot) { return base + peek(slot) * 8; }

// Goes on to the chunk with the callers of the last one. False if there is none.
INLINE int enter_next_chunk(struct cpu *cpu) {
  const struct hotspot_chunks *chunks = &hotspot_config(cpu)->chunks;
  struct hotspot_state *state = hotspot_state(cpu);
  u64 chunk = state->next_chunk;
  if (!chunk) {
    add_hotspot_item(cpu, HOTSPOT_END_OF_HEAP, state->barrier_index, 0, 0);
    return 0;
  }
  state->next_chunk = load_reference(chunks, chunk + chunks->parent);
  state->chunk_sp = chunk + chunks->stack + 8 * (u64)(u32)peek(chunk + chunks->sp);
  state->chunk_unextended_sp = state->chunk_sp;
  state->chunk_end = chunk + chunks->stack + 8 * (u64)(u32)peek(chunk + chunks->bottom);
  return 1;
}

// Adds the item of the next frame on the heap. False when there is no more to do.
GLOBAL int read_heap_frame(u32 cpu_number, u32 count) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || count >= MAX_FRAMES || !has_room_for_items(cpu, 2 * sizeof(struct hotspot_item)))
    return 0;
  const struct hotspot_config *config = hotspot_config(cpu);
  struct hotspot_state *state = hotspot_state(cpu);
  u64 sp = state->chunk_sp;
  if (sp + 16 >= state->chunk_end)
    return enter_next_chunk(cpu);
  u64 pc = stripped(peek(sp - 8));
  if (is_in_range(&config->interpreter, offset_in_cache(cpu, pc))) {
    u64 fp = relative_to(sp - 16, sp - 16), method = peek(fp + HOTSPOT_METHOD_FROM_FP);
    add_hotspot_item(cpu, HOTSPOT_INTERPRETED_ON_HEAP, state->barrier_index, peek(fp + config->bytecode_from_fp),
                     method);
    tell_if_new(cpu, key_in_process(cpu, method));
    u64 locals_end = relative_to(fp, fp + config->bytecode_from_fp + 8) + 8;
    state->chunk_sp = locals_end >= state->chunk_end ? locals_end : fp + 16;
    state->chunk_unextended_sp = relative_to(fp, fp + HOTSPOT_SENDER_SP_FROM_FP);
    return 1;
  }
  if (!is_in_cache(cpu, pc) || !find_blob(cpu_number, pc - 1))
    return 0;
  sp = state->chunk_unextended_sp;
  if (blob_field(state, config->fields.name) == config->method_name && is_in_method_stubs(cpu, pc - 1))
    pc = original_pc(cpu, sp);
  add_hotspot_item(cpu, HOTSPOT_COMPILED_ON_HEAP, state->barrier_index, 0, pc);
  tell_if_new(cpu, key_in_process(cpu, pc));
  state->chunk_sp = state->chunk_unextended_sp = sp + blob_frame_bytes(cpu);
  return 1;
}

DEFINE_LOOP_OVER_FRAMES(read_heap_frames, read_heap_frame)

// Reads the callers on the heap, if the walk has come through the return barrier.
INLINE void read_virtual_thread(struct cpu *cpu, u32 cpu_number) {
  const struct hotspot_chunks *chunks = &hotspot_config(cpu)->chunks;
  struct hotspot_state *state = hotspot_state(cpu);
  if (state->barrier_time != cpu->sample.time || !chunks->stack)
    return;
  state->next_chunk = load_reference(chunks, state->continuation + chunks->tail);
  state->chunk_sp = state->chunk_end = 0;
  read_heap_frames(cpu_number);
}
