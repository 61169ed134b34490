// SPDX-License-Identifier: MIT OR GPL-2.0
// What the reader of OpenTelemetry's thread context shares with user space. A test checks
// crates/runtimes/src/otel/layout.rs against this file.
#pragma once
#include "../tls/layout.h"

enum { OTEL_RUNTIME = 7 };

struct otel_config {
  struct tls tls;
  // Where `otel_thread_ctx_v1` is among the file's thread-local variables.
  u64 variable;
};

// The start of a thread's record, as OTEP 4947 lays it out. Its attributes follow at once. A sample's items are the
// record, or only this if the attributes cannot be copied.
struct otel_record {
  u8 trace_id[16], span_id[8];
  u8 valid, trace_flags;
  u16 attribute_bytes;
};
