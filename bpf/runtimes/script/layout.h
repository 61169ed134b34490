// SPDX-License-Identifier: MIT OR GPL-2.0
// What the readers of Ruby, PHP and Perl share with user space. A test checks crates/runtimes/src/script/layout.rs
// against this file.
#pragma once
#include "../tls/layout.h"

// The kinds of item. A sample's items list the thread's frames, innermost first.
enum {
  // `value` is the key of a function, and `position` is where the frame is in it.
  SCRIPT_FRAME = 1,
  // One call of the interpreter's loop runs the frames since the last item of this kind.
  SCRIPT_LOOP,
  // The frames belong to the native stack that holds the address `value`. While fibers switch, that is another one.
  SCRIPT_ANCHOR,
  // The frames that follow have resumed the current fiber, and their loops are on other native stacks.
  SCRIPT_OTHER_STACK,
  // These two end a list that does not reach the outermost frame.
  SCRIPT_BROKEN,
  SCRIPT_TOO_DEEP,
  // This starts a list that lacks its innermost frames. Only user space makes those.
  SCRIPT_LEFT_OUT,
};

// The `position` of a frame that may be anywhere in its function.
#define SCRIPT_SOMEWHERE (~0u)

struct script_item {
  u32 kind;
  u32 position;
  u64 value;
};

// The parts of a function, each of which is one message. Any may be missing but the facts, which come last. What the
// two tables and the facts hold is up to the language.
enum { SCRIPT_NAME, SCRIPT_OWNER, SCRIPT_FILE, SCRIPT_FIRST_TABLE, SCRIPT_SECOND_TABLE, SCRIPT_FACTS };
enum { SCRIPT_FACT_WORDS = 7, SCRIPT_MAX_TEXT_BYTES = 4096 };

// Starts a message, and the part's bytes follow. If the kernel could not copy those, user space reads `unread_bytes`
// at `unread_at`, or with 0 bytes the text that starts there.
struct script_part {
  u64 key;
  u64 unread_at;
  u32 unread_bytes;
  u32 which;
};
