// SPDX-License-Identifier: MIT OR GPL-2.0
// What V8's reader shares with user space. A test checks crates/runtimes/src/v8/layout.rs against this file.
#pragma once
#include "../../layout.h"

enum { V8_RUNTIME = 3 };

// The slots of a frame, in bytes from its frame pointer (execution/frame-constants.h). A frame of JavaScript has a
// context and a function. Any other has a marker of its type in place of the context.
enum {
  V8_CONTEXT_FROM_FP = -8,
  V8_FUNCTION_FROM_FP = -16,
  V8_BYTECODE_FROM_FP = -32,
  V8_OFFSET_FROM_FP = -40,
  // On x86-64, the last argument of a compiled regular expression is that expression.
  V8_REGEXP_FROM_FP = 32,
};

// An object's address is odd: it is one more than where the object lies.
enum { V8_TAG = 1, V8_SCRIPT_ID = 64 };

struct v8_config {
  // `JSFunction::shared`, and then `SharedFunctionInfo::script`. The function's id in that is 20 bytes further on.
  u16 function_shared, shared_script;
  u16 wasm_marker, regexp_marker;
  // The registers in which the interpreter has its bytecode, and its offset in that.
  u16 bytecode_register, offset_register;
  // The register in which a function is given its closure, and how much an epilogue pops with the frame pointer.
  u16 function_register, popped_bytes;
};

enum { V8_FUNCTION_ID_FROM_SCRIPT = 20 };

// The kinds of item. `object` is a SharedFunctionInfo, the instance of a WebAssembly module, or a regular expression.
// A frame of any other type is a stub's.
enum {
  V8_JAVASCRIPT = 1,
  V8_WASM,
  V8_REGEXP,
  V8_STUB,
  // A frame of JavaScript whose function could not be read.
  V8_UNREAD,
  // Of no frame: a function that the leaf is running if it is in its prologue or its epilogue. These come first.
  V8_AT_HAND,
};

// A marker is twice the number of its type, and below this.
enum { V8_MARKER_LIMIT = 96 };

// What the frame holds that the frame pointer of the native frame with `index` points to.
struct v8_frame {
  u16 kind, index;
  // Where the interpreter is in the function, from the address of its bytecode; or 0.
  u32 offset;
  u64 object;
  // The collector may move the object, and put another there. These tell the two apart.
  u32 script_id, function_id;
};
