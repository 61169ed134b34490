// SPDX-License-Identifier: MIT OR GPL-2.0
// What V8's reader shares with user space. A test checks crates/runtimes/src/v8/layout.rs against this file.
#pragma once
#include "../../layout.h"

enum { V8_RUNTIME = 3 };

enum {
  // Where an interpreter's frame points to its bytecode: `InterpreterFrameConstants::kBytecodeArrayFromFp`.
  V8_BYTECODE_FROM_FP = -32,
  // Where that object has its length, from its tagged address: in the upper half of the small integer after its map.
  V8_LENGTH_IN_BYTECODE = 11,
};

struct v8_config {
  // The code of the builtin InterpreterEntryTrampoline, in which all interpreted functions have their frames.
  u64 interpreter_start, interpreter_bytes;
};

// The bytecode that the native frame with `index` runs, if that frame is the interpreter's.
struct v8_frame {
  u32 index;
  u32 length;
  u64 bytecode;
};
