// SPDX-License-Identifier: MIT OR GPL-2.0
// What HotSpot's reader shares with user space. A test checks crates/runtimes/src/hotspot/layout.rs against this file.
#pragma once
#include "../../layout.h"

enum { HOTSPOT_RUNTIME = 2 };

enum {
  // `interpreter_frame_method_offset` and `interpreter_frame_bcp_offset`, in bytes from the frame pointer.
  HOTSPOT_METHOD_FROM_FP = -3 * 8,
#ifdef ARCH_aarch64
  HOTSPOT_BYTECODE_FROM_FP = -9 * 8,
  // The DWARF number of the register in which HotSpot passes on where an exception was thrown: x3, or else rdx.
  HOTSPOT_EXCEPTION_PC = 3,
#else
  HOTSPOT_BYTECODE_FROM_FP = -8 * 8,
  HOTSPOT_EXCEPTION_PC = 1,
#endif
};

struct hotspot_config {
  // The code cache, which holds all the code that the JVM generates, and the interpreter within it.
  u64 code_start, code_bytes;
  u64 interpreter_start, interpreter_bytes;
};

// The two kinds of item. They have one size, and each starts with its kind.
enum { HOTSPOT_FRAME = 1, HOTSPOT_RETURN };

// What lies beside the frame pointer of the native frame with `index`, where the interpreter keeps its state.
struct hotspot_frame {
  u16 kind;
  u16 index;
  // The low half of the address of the current bytecode.
  u32 bytecode;
  u64 method;
};

// How many words on top of a frame are looked at for a return address, and the `place` of one that was in a register.
enum { HOTSPOT_RETURN_WORDS = 2, HOTSPOT_IN_REGISTER = 0xffff };

// An address in the code cache that may be the return address of a frame which has not set its frame pointer.
struct hotspot_return {
  u16 kind;
  // How many words above the stack pointer it was, or HOTSPOT_IN_REGISTER.
  u16 place;
  // The low half of that frame's stack pointer.
  u32 stack_pointer;
  u64 address;
};
