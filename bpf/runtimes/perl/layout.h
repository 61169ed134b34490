// SPDX-License-Identifier: MIT OR GPL-2.0
// What Perl's reader shares with user space. A test checks crates/runtimes/src/perl/layout.rs against this file.
#pragma once
#include "../script/layout.h"

enum { PERL_RUNTIME = 6 };

// Offsets and values that are the same in every release.
enum {
  // PERL_SI: a stack of contexts. A callback from C usually gets a new one.
  PERL_STACK_CONTEXTS = 8,
  PERL_STACK_PREVIOUS = 16,
  PERL_STACK_TOP = 32,
  PERL_STACK_TOP_CALL = 40,
  PERL_STACK_TYPE = 44,
  PERL_STACK_OF_SORT = 3,
  // PERL_CONTEXT, and the bits of its first byte. A call is the context of a sub, a format or an eval.
  PERL_CONTEXT_BYTES = 104,
  PERL_CONTEXT_STATEMENT = 16,
  PERL_CONTEXT_RETURN = 48,
  PERL_CONTEXT_OUTER_CALL = 56,
  PERL_CONTEXT_SUB = 72,
  PERL_CONTEXT_DEPTH = 80,
  PERL_CONTEXT_TYPE = 0xf,
  PERL_IN_SUB = 9,
  PERL_IN_EVAL = 11,
  PERL_EVAL_OF_BLOCK = 0x40,
  // The code of a pattern: that which `caller` hides, and any.
  PERL_SUB_OF_PATTERN = 0x80,
  PERL_SUB_IN_MATCH = 0xc0,
  // OP, and COP, which starts a statement.
  PERL_OP_TYPE = 32,
  PERL_OP_TYPE_BITS = 0x1ff,
  PERL_STATEMENT_LINE = 36,
  PERL_STATEMENT_FILE = 48,
  PERL_STATEMENT_SEQUENCE = 60,
  // SV, and the bodies of a CV, a GV and an HV.
  PERL_VALUE_FLAGS = 12,
  PERL_VALUE_ARRAY = 16,
  PERL_SUB_PACKAGE = 32,
  PERL_SUB_ROOT = 48,
  PERL_SUB_NAME = 56,
  PERL_SUB_SEQUENCE = 88,
  PERL_SUB_FLAGS = 92,
  PERL_SUB_IS_NAMED = 0x8000,
  PERL_SUB_IS_LEXICAL = 0x10000,
  PERL_GLOB_NAME = 32,
  PERL_GLOB_PACKAGE = 40,
  PERL_HASH_HAS_EXTRA = 0x2000000,
  PERL_HASH_MAX = 24,
  PERL_HASH_EXTRA = 32,
  PERL_EXTRA_NAME_COUNT = 28,
  PERL_KEY_TEXT = 8,
  // The name of a file's glob starts with "_<".
  PERL_FILE_PREFIX_BYTES = 2,
  // glibc keeps so many keys in a thread's control block, each as a sequence number and a value.
  PERL_KEYS_IN_BLOCK = 32,
};

// The facts of a function. They let user space find a statement that the compiler has merged into `statement`.
enum { PERL_FACT_STATEMENT, PERL_FACT_SEQUENCE, PERL_FACT_OP, PERL_FACT_FLAGS };
// The flags: whose frame it is, and whether the op is the one that a call returns to.
enum { PERL_OF_SUB = 0, PERL_OF_EVAL = 1, PERL_OF_PROGRAM = 2, PERL_OP_FOLLOWS = 4 };

struct perl_config {
  // A build with threads has an interpreter for each. These are the addresses of `PL_curinterp` and `PL_thr_key`, and
  // from 5.36 the offset of `PL_current_context` in `tls`. They are zero in a build with one interpreter.
  u64 first_interpreter, thread_key, own_interpreter;
  struct tls tls;
  // The offsets in the interpreter, or else the addresses, of PL_op, PL_curcop, PL_curstackinfo and PL_top_env.
  u64 op, statement, stack, jump_buffer;
  // Where the thread's control block has the values of the first keys, or 0.
  u16 key_values;
  u16 has_file_globs, has_extra_in_body, call_op;
};
