// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds out what a probe of the heap has seen: an allocation that is to be sampled, the end of one, or nothing.
//
// A USDT probe says that itself. On an allocator's own functions, the sampling is done here: the entry notes what is
// asked for, and the return gives the address.
#pragma once
#include "process.h"

enum bpf_func_id___cookie { BPF_FUNC_get_attach_cookie = 174 };
HELPER(2, long, map_update, (void *map, const void *key, const void *value, u64 flags));
HELPER(3, long, map_delete, (void *map, const void *key));
HELPER(BPF_FUNC_get_attach_cookie, u64, get_attach_cookie, (void *context));

// The outermost call of an allocator that a thread is in.
struct open_call {
  // At its entry.
  u64 ip, sp;
  // Where it is to put the block, or 0 if it returns that.
  u64 destination;
  u64 size, weight;
  u32 what, is_sampled;
};

SHARED_ARRAY(sizeof(struct site), 1) sites SECTION(".maps");
SHARED_ARRAY(sizeof(u64), 1) heap_notes SECTION(".maps");

enum { MAP_LRU_HASH = 9 };

// By thread. One that is killed inside a call leaves its entry behind.
struct {
  MAP_NUMBER(type, MAP_LRU_HASH);
  MAP_NUMBER(key_size, 4);
  MAP_NUMBER(value_size, sizeof(struct open_call));
  MAP_NUMBER(max_entries, 1);
} open_calls SECTION(".maps");

enum { PROT_NONE = 0, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20 };
// An operator's code is shorter than this.
enum { OPERATOR_BYTES = 256 };

INLINE u64 register_at(struct registers *context, u64 offset) {
  u64 value = 0;
  if (offset < sizeof *context)
    probe_read_kernel(&value, sizeof value, (u8 *)context + offset);
  return value;
}

INLINE u64 evaluate(struct registers *context, const struct operand *operand) {
  u64 value = operand->constant + register_at(context, operand->base);
  value += register_at(context, operand->index) * operand->scale;
  if (operand->is_in_memory)
    value = peek(value);
  u64 unused_bits = 64 - 8 * operand->bytes;
  return value << (unused_bits & 63) >> (unused_bits & 63);
}

// Twin of `heap_slot` in crates/linux/src/bpf/heap.rs.
INLINE u32 heap_slot(u32 pid, u64 address) {
  return (address + ((u64)pid << 40)) * 0x9e3779b97f4a7c15 >> (64 - HEAP_SLOT_BITS);
}

INLINE void count_in_note(u32 index) {
  u64 *note = element(&heap_notes, index);
  if (note)
    __sync_fetch_and_add(note, 1);
}

// Sends a free or an unmapping. If the ring has no room, user space is told which blocks it can no longer vouch for.
INLINE void send_release(struct heap_event *event) {
  event->time = ktime_get_ns();
  u64 wake = ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.wake_bytes ? RING_FORCE_WAKEUP : RING_NO_WAKEUP;
  if (send_record(&ring, event, sizeof *event, wake))
    return;
  u64 *lost_at =
      element(&heap_notes, NOTES_LOST_AT + heap_slot(event->pid, event->what == HEAP_FREED ? event->address : 0));
  if (lost_at)
    *lost_at = event->time;
  count_in_note(NOTE_LOST_FREES);
}

INLINE void free_if_watched(struct heap_event *event, u64 block) {
  event->what = HEAP_FREED;
  event->address = block;
  u64 *watched = element(&heap_notes, NOTES_WATCHED + heap_slot(event->pid, block));
  if (block && watched && *watched)
    send_release(event);
}

// Each allocation is sampled with a chance in proportion to its size, and stands for as much more.
INLINE void draw(struct open_call *call) {
  u64 interval = settings.heap_interval;
  u64 random = (u64)get_prandom_u32() << 32 | get_prandom_u32();
  call->is_sampled = interval == 1 || random % interval < call->size;
  call->weight = interval == 1 || call->size > interval ? call->size : interval;
}

// Whether a call comes from the allocator itself, whose outer call has been counted.
INLINE int is_nested(struct registers *context, const struct open_call *outer) {
  if (!outer || context->sp > outer->sp)
    return 0;
  // No return closes such a call, so the thread may have left it long ago.
  if (outer->what == HEAP_UNFOLLOWED)
    return return_address(context) - outer->ip < OPERATOR_BYTES;
  return 1;
}

// True if `event` is now an allocation to be sampled.
INLINE int enter_call(struct registers *context, u32 tid, u64 action, const u64 *arguments, struct heap_event *event) {
  if (is_nested(context, map_lookup(&open_calls, &tid)))
    return 0;
  struct open_call call = {.ip = context->ip, .sp = context->sp, .size = arguments[0], .what = HEAP_ALLOCATED};
  if (action == SITE_ALLOCATE) {
    call.size *= arguments[1];
    call.destination = arguments[3];
    // No address space has room for more, so the block would stay.
    if (call.size < 1ull << 47)
      free_if_watched(event, arguments[2]);
  }
  draw(&call);
  if (action == SITE_MAP) {
    call.what = HEAP_MAPPED;
    if (arguments[2] & MAP_FIXED) {
      event->what = HEAP_UNMAPPED;
      event->address = arguments[3];
      event->size = call.size;
      send_release(event);
    }
    if ((u32)arguments[1] == PROT_NONE || !(arguments[2] & MAP_ANONYMOUS))
      call.is_sampled = 0;
  }
  if (action == SITE_THROWING)
    call.what = HEAP_UNFOLLOWED;
  map_update(&open_calls, &tid, &call, 0);
  event->what = call.what;
  event->size = call.size;
  event->weight = call.weight;
  return action == SITE_THROWING && call.is_sampled;
}

// True if `event` is now an allocation to be sampled.
INLINE int leave_call(struct registers *context, u32 tid, u64 result, struct heap_event *event) {
  struct open_call *outer = map_lookup(&open_calls, &tid);
  if (!outer || outer->what == HEAP_UNFOLLOWED || context->sp < outer->sp + RETURN_POPS)
    return 0;
  struct open_call call = *outer;
  map_delete(&open_calls, &tid);
  if (call.destination)
    result = (u32)result ? 0 : peek(call.destination);
  event->what = call.what;
  event->address = result;
  event->size = call.size;
  event->weight = call.weight;
  return call.is_sampled && is_user_address(result) && context->sp == call.sp + RETURN_POPS;
}

// The site that the program runs for. Linux before 5.15 cannot tell, and has only the first.
INLINE const struct site *current_site(struct registers *context) {
  int has_cookies = __builtin_preserve_enum_value(*(enum bpf_func_id___cookie *)BPF_FUNC_get_attach_cookie, 0);
  return element(&sites, has_cookies ? get_attach_cookie(context) : 0);
}

// Sends any free, and says whether `event` is now an allocation to be sampled.
INLINE int read_site(struct registers *context, const struct site *site, u32 tid, struct heap_event *event) {
  u64 arguments[SITE_OPERANDS], action = site->action;
#pragma unroll
  for (u64 i = 0; i < SITE_OPERANDS; i++)
    arguments[i] = evaluate(context, &site->operands[i]);
  event->origin = site->origin;
  if (action == SITE_RETURN)
    return leave_call(context, tid, arguments[0], event);
  if (action == SITE_FREE) {
    free_if_watched(event, arguments[0]);
    return 0;
  }
  if (action != SITE_PROBE)
    return enter_call(context, tid, action, arguments, event);
  event->what = arguments[0];
  event->address = arguments[1];
  event->size = arguments[2];
  event->weight = arguments[3];
  if (event->what >= HEAP_FREED)
    send_release(event);
  return event->what < HEAP_FREED;
}
