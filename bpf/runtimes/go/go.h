// SPDX-License-Identifier: MIT OR GPL-2.0
// Go's pprof labels: copies those of the goroutine that the thread runs. A set of labels never changes once a goroutine
// has it. crates/runtimes/src/go makes labels of the copies.
#pragma once
#include "../../goroutine.h"
#include "../../runtime.h"
#include "layout.h"

// A string is an address and a length, and a slice starts in the same way.
enum { GO_STRING_BYTES = 16 };

// The fields of `hmap` and `bmap` in Go's runtime/map.go, for a map of strings to strings.
enum { GO_MAP_BITS = 9, GO_MAP_BUCKETS = 16, GO_MAP_OLD_BUCKETS = 24 };
enum { GO_BUCKET_CELLS = 8, GO_BUCKET_KEYS = 8, GO_BUCKET_VALUES = 136, GO_BUCKET_NEXT = 264, GO_BUCKET_BYTES = 272 };
// A cell whose mark is lower is empty, or has moved to the new buckets.
enum { GO_LOWEST_MARK = 5 };
// A map of GO_MAX_LABELS has no more.
enum { GO_MAX_BUCKETS = 8, GO_MAX_CHAIN = 4 };

GLOBAL int go_read_text(u32 cpu_number, u64 string) {
  struct cpu *cpu = element(&cpus, cpu_number);
  u64 words[2];
  if (!cpu)
    return 0;
  probe_read_user(words, sizeof words, string);
  struct go_text *text = reserve_item(cpu, sizeof *text);
  text->address = words[0];
  text->bytes = words[1];
  text->is_copied = add_user_bytes(cpu, words[0], words[1]);
  // A constant may be on a page that the program has never touched. User space can read that, while the process lives.
  if (!text->is_copied)
    tell_if_new(cpu, key_in_process(cpu, words[0]));
  return 0;
}

GLOBAL int go_read_label(u32 cpu_number, u64 name, u64 value) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu || !has_room_for_items(cpu, 2 * (sizeof(struct go_text) + MAX_USER_BYTES)))
    return 0;
  go_read_text(cpu_number, name);
  return go_read_text(cpu_number, value);
}

// Reads a bucket, and those that it has overflowed into.
GLOBAL int go_read_bucket(u32 cpu_number, u64 bucket) {
  for (u64 link = 0; link < GO_MAX_CHAIN && bucket; link++) {
    u64 marks = peek(bucket);
#pragma nounroll
    for (u64 i = 0; i < GO_BUCKET_CELLS; i++) {
      u64 cell = bucket + i * GO_STRING_BYTES;
      if ((u8)(marks >> 8 * i) >= GO_LOWEST_MARK)
        go_read_label(cpu_number, cell + GO_BUCKET_KEYS, cell + GO_BUCKET_VALUES);
    }
    bucket = peek(bucket + GO_BUCKET_NEXT);
  }
  return 0;
}

// A map that has grown keeps some of its entries in its old buckets, of which there are half as many.
INLINE void go_read_map(u32 cpu_number, u64 map) {
  u64 count = 1 << (peek(map + GO_MAP_BITS) & 15);
  u64 buckets = peek(map + GO_MAP_BUCKETS), old_buckets = peek(map + GO_MAP_OLD_BUCKETS);
  for (u64 i = 0; i < GO_MAX_BUCKETS && i < count; i++) {
    go_read_bucket(cpu_number, buckets ? buckets + i * GO_BUCKET_BYTES : 0);
    go_read_bucket(cpu_number, old_buckets && i < count / 2 ? old_buckets + i * GO_BUCKET_BYTES : 0);
  }
}

INLINE void go_read_slice(u32 cpu_number, u64 slice) {
  u64 pairs = peek(slice), count = peek(slice + 8);
  for (u64 i = 0; i < GO_MAX_LABELS && i < count; i++) {
    u64 pair = pairs + i * 2 * GO_STRING_BYTES;
    go_read_label(cpu_number, pair, pair + GO_STRING_BYTES);
  }
}

// What the runtime does for a goroutine on the thread's own stack, and the C that it calls, count as that goroutine's.
// So it is with Go's own profiler.
INLINE u64 go_running_goroutine(struct cpu *cpu, const struct go_config *go) {
  u64 in_register = cpu->registers[GOROUTINE];
  // Most samples are in a goroutine's own code, which these two reads are enough to show.
  if (in_register && peek(peek(in_register + G_THREAD) + go->current_goroutine) == in_register)
    return in_register;
  u64 thread = go_thread_of(in_register);
  if (!thread)
    thread = go_thread_of(peek(thread_pointer(current_task()) + GOROUTINE_IN_TLS));
  return peek(thread + go->current_goroutine);
}

GLOBAL int go_read_labels(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  // Go forks only to run another program, so a parent's offsets are of no use.
  if (!cpu || !cpu->runtimes.has_own_requests)
    return 0;
  const struct go_config *go = RUNTIME_CONFIG(cpu, struct go_config);
  u64 labels = peek(go_running_goroutine(cpu, go) + go->labels);
  if (!labels)
    return 0;
  if (go->has_map)
    go_read_map(cpu_number, peek(labels));
  else
    go_read_slice(cpu_number, labels);
  return 0;
}

INLINE void go_read(struct cpu *cpu, u32 cpu_number) { go_read_labels(cpu_number); }
