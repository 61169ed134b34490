// SPDX-License-Identifier: MIT OR GPL-2.0
// What Ruby's reader shares with user space. A test checks crates/runtimes/src/ruby/layout.rs against this file.
#pragma once
#include "../script/layout.h"

enum { RUBY_RUNTIME = 4 };

// Offsets and values that are the same in every release.
enum {
  // rb_execution_context_t, of which each fiber has one. Its tag is a jmp_buf on the native stack.
  RUBY_CONTEXT_STACK = 0,
  RUBY_CONTEXT_STACK_WORDS = 8,
  RUBY_CONTEXT_FRAME = 16,
  RUBY_CONTEXT_TAG = 24,
  RUBY_MAX_STACK_WORDS = 1 << 27,
  // rb_control_frame_t
  RUBY_FRAME_PC = 0,
  RUBY_FRAME_ISEQ = 16,
  RUBY_FRAME_ENV = 32,
  // A frame's `ep` points to its flags. The two words before are its method entry and its outer environment.
  RUBY_ENV_METHOD = 0,
  RUBY_ENV_OUTER = 8,
  RUBY_ENV_FLAGS = 16,
  RUBY_ENV_LOCAL = 0x2,
  RUBY_FRAME_FINISH = 0x20,
  RUBY_FRAME_MAGIC = 0x7fff0001,
  RUBY_MAGIC_TOP = 0x44440001,
  RUBY_MAGIC_C_METHOD = 0x55550001,
  RUBY_MAGIC_C_BLOCK = 0x66660001,
  RUBY_MAGIC_EVAL = 0x77770001,
  RUBY_MAGIC_DUMMY = 0x79990001,
  RUBY_MAX_NESTED_BLOCKS = 32,
  // The flags of an object. An internal one has a second type above the first.
  RUBY_TYPE = 0x1f,
  RUBY_TYPE_CLASS = 2,
  RUBY_TYPE_MODULE = 3,
  RUBY_TYPE_STRING = 5,
  RUBY_TYPE_ARRAY = 7,
  RUBY_INTERNAL_TYPE = 0xf01f,
  RUBY_SPECIAL_VARIABLES = 0x201a,
  RUBY_METHOD_ENTRY = 0x601a,
  RUBY_ISEQ = 0x701a,
  RUBY_STRING_NOT_EMBEDDED = 1 << 13,
  RUBY_STRING_POINTER = 24,
  RUBY_ARRAY_EMBEDDED = 1 << 13,
  RUBY_ARRAY_ELEMENTS = 16,
  RUBY_ARRAY_POINTER = 32,
  // struct vm_svar, which takes the method entry's place once a frame has matched a pattern.
  RUBY_SPECIAL_METHOD = 8,
  // rb_method_entry_t and rb_method_definition_t
  RUBY_METHOD_DEFINITION = 16,
  RUBY_METHOD_OWNER = 32,
  RUBY_DEFINITION_ID = 32,
  RUBY_DEFINITION_SERIAL = 40,
  // A class. In 3.1: its extension, the `iv_tbl` in that, and the value of the table's first entry. In 3.2: `iv_ptr`.
  RUBY_CLASS_EXTENSION = 24,
  RUBY_EXTENSION_TABLE = 8,
  RUBY_TABLE_ENTRIES = 48,
  RUBY_ENTRY_VALUE = 16,
  RUBY_CLASS_VARIABLES = 32,
  // rb_iseq_t and its body
  RUBY_ISEQ_BODY = 16,
  RUBY_BODY_OF_EVAL = 6,
  RUBY_MAX_NESTED_EVALS = 4,
  RUBY_BODY_WORDS = 4,
  RUBY_BODY_CODE = 8,
  RUBY_BODY_PATH = 64,
  RUBY_BODY_LABEL = 80,
  RUBY_BODY_FIRST_LINE = 88,
  // From the body's `insns_info`: an entry for each run of instructions, their count, and where each run starts.
  RUBY_LINES_ENTRIES = 0,
  RUBY_LINES_COUNT = 16,
  RUBY_LINES_STARTS = 24,
  RUBY_LINE_ENTRY_BYTES = 12,
  // struct succ_index_table, which holds those starts: a head for the first positions, and then blocks.
  RUBY_STARTS_IN_HEAD = 54,
  RUBY_STARTS_IN_WORD = 9,
  RUBY_STARTS_IN_BLOCK = 512,
  RUBY_STARTS_BLOCK_BYTES = 80,
};

// The facts of a function, if it is a method or lies in one.
enum { RUBY_FACT_METHOD, RUBY_FACT_OWNER, RUBY_FACT_ID, RUBY_FACT_SERIAL, RUBY_FACT_IS_SINGLETON };
// The rest: the address of its instructions, and their size in words.
enum { RUBY_FACT_CODE = 5, RUBY_FACT_WORDS };

// Where a class has its name, and a singleton class its object: in hidden instance variables, which a hash table or an
// array holds; or in fields.
enum { RUBY_CLASS_HAS_TABLE, RUBY_CLASS_HAS_ARRAY, RUBY_CLASS_HAS_FIELDS };

struct ruby_config {
  struct tls tls;
  u16 frame_bytes, string_embedded, body_lines;
  // From 3.4 the code of an eval goes by the label of its parent, whose offset this is. Before, it is 0.
  u16 body_parent;
  // One of RUBY_CLASS_HAS_*, the offsets of those fields, and the flag of a singleton class.
  u16 class_style, class_name, class_attached, singleton;
};
