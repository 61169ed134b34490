// SPDX-License-Identifier: MIT OR GPL-2.0
// Recognises a goroutine.
#pragma once
#include "state.h"

// Go's `m`, which describes the thread of the goroutine `g`; 0 if `g` is no goroutine. An `m` is recognised by its
// first field: `m.g0.m == m`.
GLOBAL u64 go_thread_of(u64 g) {
  u64 thread = peek(g + G_THREAD);
  return thread && peek(peek(thread) + G_THREAD) == thread ? thread : 0;
}
