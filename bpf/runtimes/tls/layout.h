// SPDX-License-Identifier: MIT OR GPL-2.0
// How a thread finds the thread-local variables of a file. A test checks crates/runtimes/src/tls/layout.rs against this
// file.
#pragma once
#include "../../layout.h"

enum {
  TLS_NONE,
  // They lie `offset` bytes from the thread pointer.
  TLS_FIXED,
  // They lie further by what the loader has written to `slot`.
  TLS_OFFSET_IN_SLOT,
  // The loader has written an index to `slot`. It is of the thread's vector of modules.
  TLS_MODULE_IN_SLOT,
  // `slot` is the argument of a TLS descriptor. It is an offset as above if the loader had room near the thread
  // pointer, and else the address of an index.
  TLS_DESCRIPTOR_IN_SLOT,
};

// Such an offset is negative or less than this, and no loader allocates memory below it.
enum { TLS_LOWEST_ADDRESS = 4 << 20 };
// The size of an entry in the vector of modules.
enum { TLS_GLIBC_MODULE_BYTES = 16, TLS_MUSL_MODULE_BYTES = 8 };
enum { TLS_MAX_WORDS = 64 };

struct tls {
  u64 slot;
  s32 offset;
  u8 way, module_bytes;
  // How many words of the variables are searched, for one whose place is not known.
  u16 words;
};
