// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds the piece of the code cache that holds an address. Twin of crates/runtimes/src/hotspot/blob.rs.
#pragma once
#include "../../runtime.h"
#include "layout.h"

enum { HOTSPOT_MAX_HOPS = 64, HOTSPOT_FREE_SEGMENT = 0xff };

struct hotspot_state {
  // How many classes the JVM had unloaded at the sample of `unloaded_time`.
  u64 unloaded_time;
  u32 unloaded;
  // The blob that was found last.
  u64 blob;
  u64 header[512 / 8 + 1];
  // With the time of the sample, the index of the last frame that was in a stub.
  u64 stub_time, stub_index;
  // The same for the frame whose callers are on the heap, and the `Continuation` that has them.
  u64 barrier_time, barrier_index, continuation;
  // The `StackChunk` that is being read, the next one, and the place of the next frame.
  u64 next_chunk, chunk_sp, chunk_unextended_sp, chunk_end;
};

INLINE const struct hotspot_config *hotspot_config(struct cpu *cpu) {
  return RUNTIME_CONFIG(cpu, struct hotspot_config);
}

INLINE struct hotspot_state *hotspot_state(struct cpu *cpu) { return RUNTIME_STATE(cpu, struct hotspot_state); }

INLINE void add_hotspot_item(struct cpu *cpu, u16 kind, u64 index, u32 number, u64 word) {
  ADD_ITEM(cpu, struct hotspot_item, .kind = kind, .index = index, .number = number, .word = word);
}

INLINE u64 offset_in_cache(struct cpu *cpu, u64 address) { return address - current_request(cpu)->code_start; }

INLINE int is_in_cache(struct cpu *cpu, u64 address) {
  return offset_in_cache(cpu, address) < current_request(cpu)->code_bytes;
}

INLINE int is_in_range(const struct hotspot_range *range, u64 offset) { return offset - range->start < range->bytes; }

// The word at `offset` in the header of the last blob. Most fields are only its low part.
INLINE u64 blob_field(struct hotspot_state *state, u64 offset) {
  return *(u64 *)((u8 *)state->header + bounded(offset, 512));
}

// The segment that starts the block in which `segment` is, or -1. Each byte of a map says how far back to look next.
GLOBAL s64 first_segment(u64 map, u64 segment) {
  for (u64 i = 0; i < HOTSPOT_MAX_HOPS; i++) {
    u8 distance = HOTSPOT_FREE_SEGMENT;
    if (probe_read_user(&distance, 1, map + segment) || distance == HOTSPOT_FREE_SEGMENT)
      break;
    if (!distance)
      return segment;
    segment -= distance;
  }
  return -1;
}

// Reads the header of the blob that holds `address`. False if there is none.
GLOBAL int find_blob(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct hotspot_config *config = hotspot_config(cpu);
  struct hotspot_state *state = hotspot_state(cpu);
  u64 offset = offset_in_cache(cpu, address), heap = 0;
#pragma unroll
  for (u64 i = 1; i < HOTSPOT_HEAPS; i++)
    heap += (config->heap_starts[i] - offset - 1) >> 63;
  heap = bounded(heap, HOTSPOT_HEAPS);
  u64 bits = bounded(config->segment_bits, 16), in_heap = offset - config->heap_starts[heap];
  s64 segment = first_segment(config->maps[heap], in_heap >> bits);
  state->blob = address - in_heap + (segment << bits) + config->block_header_bytes;
  return segment >= 0 && !probe_read_user(state->header, HOTSPOT_HEADER_BYTES, state->blob) &&
         address - state->blob < (u32)blob_field(state, config->fields.size);
}

INLINE u32 blob_frame_bytes(struct cpu *cpu) {
  return (u32)blob_field(hotspot_state(cpu), hotspot_config(cpu)->fields.frame_size) * 8;
}

// Whether `address` is beyond the compiled method's own code, among its trampolines and handlers.
INLINE int is_in_method_stubs(struct cpu *cpu, u64 address) {
  struct hotspot_state *state = hotspot_state(cpu);
  return address - state->blob >= (u32)blob_field(state, hotspot_config(cpu)->fields.stubs);
}

// A deoptimised frame returns to one of those handlers, and keeps its true return address here.
INLINE u64 original_pc(struct cpu *cpu, u64 sp) {
  return peek(sp + (u32)blob_field(hotspot_state(cpu), hotspot_config(cpu)->fields.original_pc));
}
