// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds the current thread's thread-local variables. Twin of crates/runtimes/src/tls/mod.rs.
#pragma once
#include "../../state.h"
#include "layout.h"

// A thread's vector grows only when the thread first uses a newer module. glibc keeps its length before its first
// entry, and musl in that.
INLINE u64 module_variables(u64 pointer, u64 index, u64 module_bytes) {
  u64 modules = peek(pointer + MODULES_IN_TLS);
  u64 length = peek(module_bytes == TLS_GLIBC_MODULE_BYTES ? modules - module_bytes : modules);
  return index - 1 < length ? peek(modules + module_bytes * index) : 0;
}

// Where the current thread has the variables, or no valid address if it has none yet.
INLINE u64 thread_variables(const struct tls *tls) {
  u64 pointer = thread_pointer(current_task());
  if (tls->way == TLS_FIXED)
    return pointer + tls->offset;
  u64 word = peek(tls->slot);
  // The loader has yet to relocate the file.
  if (!word)
    return 0;
  if (tls->way == TLS_DESCRIPTOR_IN_SLOT && (s64)word >= TLS_LOWEST_ADDRESS)
    word = peek(word);
  else if (tls->way != TLS_MODULE_IN_SLOT)
    return pointer + tls->offset + word;
  return module_variables(pointer, word, tls->module_bytes);
}
