// The walker's maps, and the helpers for them. A map that user space shares is a file in the current folder, which the
// test maps too.
#pragma once
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

struct array {
  u8 *values;
  u64 value_bytes, count;
};

enum { MAX_STATES = 256 };

// Each state is allocated on its own, so that the address sanitizer sees an access beyond it.
static struct cpu *states[MAX_STATES];
static struct array process_array, target_array, queue_array, resting_array, slabs[MAX_SLABS];
static u64 arena_lookups;

// Gives an empty array if the file does not exist.
static struct array map_array(const char *path, u64 value_bytes, int protection) {
  int file = open(path, O_RDWR);
  if (file < 0)
    return (struct array){0};
  struct stat status;
  CHECK(!fstat(file, &status));
  u8 *values = mmap(0, status.st_size, protection, MAP_SHARED, file, 0);
  CHECK(values != MAP_FAILED);
  close(file);
  // The rest of the last page could be read, but is no part of the map.
  ASAN_POISON_MEMORY_REGION(values + status.st_size, -status.st_size & (getpagesize() - 1));
  return (struct array){.values = values, .value_bytes = value_bytes, .count = status.st_size / value_bytes};
}

static struct cpu *find_state(u32 number) {
  if (number >= MAX_STATES)
    return 0;
  if (!states[number]) {
    states[number] = aligned_alloc(_Alignof(struct cpu), sizeof(struct cpu));
    memset(states[number], 0, sizeof(struct cpu));
  }
  return states[number];
}

// The test may add a slab at any time, by making its file.
static struct array *find_slab(u32 index) {
  arena_lookups++;
  if (index >= MAX_SLABS)
    return 0;
  if (!slabs[index].values) {
    char path[32];
    snprintf(path, sizeof path, "slab-%u", index);
    slabs[index] = map_array(path, (1 << SLAB_BITS) + SLAB_SLACK, PROT_READ);
  }
  return slabs[index].values ? &slabs[index] : 0;
}

static void *find_value(struct array *array, u32 index) {
  return index < array->count ? array->values + index * array->value_bytes : 0;
}

static void *map_lookup(void *map, const void *key) {
  u32 index = *(const u32 *)key;
  if (map == &cpus)
    return find_state(index);
  if (map == &arena)
    return find_slab(index);
  if (map == &processes)
    return find_value(&process_array, index);
  if (map == &queues)
    return find_value(&queue_array, index);
  if (map == &resting)
    return find_value(&resting_array, index);
  if (map == &unwalked_since)
    return 0;
  if (map == &targets)
    return find_value(&target_array, index);
  CHECK((u64)map - (u64)slabs < sizeof slabs);
  return find_value(map, index);
}

static void open_arrays(void) {
  process_array = map_array("processes", sizeof(struct bucket), PROT_READ);
  target_array = map_array("targets", sizeof(u64), PROT_READ);
  queue_array = map_array("queues", sizeof(struct queue), PROT_READ | PROT_WRITE);
  resting_array = map_array("resting", sizeof(u64), PROT_READ);
  CHECK(process_array.count == BUCKETS);
}
