// SPDX-License-Identifier: MIT OR GPL-2.0
// What PHP's reader shares with user space. A test checks crates/runtimes/src/php/layout.rs against this file.
#pragma once
#include "../script/layout.h"

enum { PHP_RUNTIME = 5 };

// Offsets and values that are the same in every release.
enum {
  // zend_executor_globals.bailout, which points to a jmp_buf on the native stack.
  PHP_GLOBALS_BAILOUT = 416,
  // zend_execute_data
  PHP_FRAME_OPLINE = 0,
  PHP_FRAME_FUNCTION = 24,
  PHP_FRAME_THIS = 32,
  PHP_FRAME_CALL_INFO = 40,
  PHP_FRAME_PREVIOUS = 48,
  PHP_FRAME_BYTES = 56,
  // In the call info: the frame is the first that its call of `execute_ex` runs; and the type of `This`.
  PHP_CALL_TOP = 1 << 17,
  PHP_IS_OBJECT = 8,
  // zend_function, and the type of one that is written in C.
  PHP_FUNCTION_NAME = 8,
  PHP_FUNCTION_SCOPE = 16,
  PHP_INTERNAL_FUNCTION = 1,
  PHP_CLASS_NAME = 8,
  PHP_STRING_TEXT = 24,
  PHP_OP_BYTES = 32,
  PHP_OP_LINE = 24,
  // tsrm_tls_entry.thread_id
  PHP_STORAGE_THREAD = 16,
  // The longest chain of `yield from` that is followed.
  PHP_MAX_DELEGATING = 128,
};

struct php_config {
  // The address of `executor_globals`. A thread-safe build has `tls`, and this is then of `executor_globals_offset`.
  u64 globals;
  struct tls tls;
  u16 globals_frame, function_op_count, function_ops, function_file, generator_frame, generator_parent;
  u16 unused[2];
};
