// SPDX-License-Identifier: MIT OR GPL-2.0
// What the reader of Go's pprof labels shares with user space. A test checks crates/runtimes/src/go/layout.rs against
// this file.
#pragma once
#include "../../layout.h"

enum { GO_RUNTIME = 8 };
enum { GO_MAX_LABELS = 32 };

struct go_config {
  // The offsets of `m.curg` and `g.labels`.
  u16 current_goroutine, labels;
  // The labels are a `map[string]string`, as before Go 1.24, and not a slice of pairs.
  u32 has_map;
};

// A sample's items are these: a name, its value, the next name, and so on. The bytes of a text that `is_copied` follow
// it, up to a whole word.
struct go_text {
  u64 address;
  u32 bytes, is_copied;
};
