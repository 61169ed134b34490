//! The structures of `bpf/runtimes/ruby/layout.h`, which documents them.

use crate::tls::Tls;

unspool_linux::shared_with_c! {
    header = "runtimes/ruby/layout.h";

    const RUBY_RUNTIME: u32 = 4;
    const RUBY_CONTEXT_STACK: u64 = 0;
    const RUBY_CONTEXT_STACK_WORDS: u64 = 8;
    const RUBY_CONTEXT_FRAME: u64 = 16;
    const RUBY_CONTEXT_TAG: u64 = 24;
    const RUBY_MAX_STACK_WORDS: u64 = 1 << 27;
    const RUBY_FRAME_PC: u64 = 0;
    const RUBY_FRAME_ISEQ: u64 = 16;
    const RUBY_FRAME_ENV: u64 = 32;
    const RUBY_ENV_METHOD: u64 = 0;
    const RUBY_ENV_OUTER: u64 = 8;
    const RUBY_ENV_FLAGS: u64 = 16;
    const RUBY_ENV_LOCAL: u64 = 0x2;
    const RUBY_FRAME_FINISH: u64 = 0x20;
    const RUBY_FRAME_MAGIC: u64 = 0x7fff_0001;
    const RUBY_MAGIC_TOP: u64 = 0x4444_0001;
    const RUBY_MAGIC_C_METHOD: u64 = 0x5555_0001;
    const RUBY_MAGIC_C_BLOCK: u64 = 0x6666_0001;
    const RUBY_MAGIC_DUMMY: u64 = 0x7999_0001;
    const RUBY_MAX_NESTED_BLOCKS: usize = 32;
    const RUBY_TYPE: u64 = 0x1f;
    const RUBY_TYPE_CLASS: u64 = 2;
    const RUBY_TYPE_MODULE: u64 = 3;
    const RUBY_TYPE_STRING: u64 = 5;
    const RUBY_TYPE_ARRAY: u64 = 7;
    const RUBY_INTERNAL_TYPE: u64 = 0xf01f;
    const RUBY_SPECIAL_VARIABLES: u64 = 0x201a;
    const RUBY_METHOD_ENTRY: u64 = 0x601a;
    const RUBY_ISEQ: u64 = 0x701a;
    const RUBY_STRING_NOT_EMBEDDED: u64 = 1 << 13;
    const RUBY_STRING_POINTER: u64 = 24;
    const RUBY_ARRAY_EMBEDDED: u64 = 1 << 13;
    const RUBY_ARRAY_ELEMENTS: u64 = 16;
    const RUBY_ARRAY_POINTER: u64 = 32;
    const RUBY_SPECIAL_METHOD: u64 = 8;
    const RUBY_METHOD_DEFINITION: u64 = 16;
    const RUBY_METHOD_OWNER: u64 = 32;
    const RUBY_DEFINITION_ID: u64 = 32;
    const RUBY_DEFINITION_SERIAL: u64 = 40;
    const RUBY_CLASS_EXTENSION: u64 = 24;
    const RUBY_EXTENSION_TABLE: u64 = 8;
    const RUBY_TABLE_ENTRIES: u64 = 48;
    const RUBY_ENTRY_VALUE: u64 = 16;
    const RUBY_CLASS_VARIABLES: u64 = 32;
    const RUBY_CLASS_HAS_TABLE: u16 = 0;
    const RUBY_CLASS_HAS_ARRAY: u16 = 1;
    const RUBY_CLASS_HAS_FIELDS: u16 = 2;
    const RUBY_ISEQ_BODY: u64 = 16;
    const RUBY_BODY_OF_EVAL: u32 = 6;
    const RUBY_MAX_NESTED_EVALS: usize = 4;
    const RUBY_BODY_WORDS: u64 = 4;
    const RUBY_BODY_CODE: u64 = 8;
    const RUBY_BODY_PATH: u64 = 64;
    const RUBY_BODY_LABEL: u64 = 80;
    const RUBY_LINES_ENTRIES: u64 = 0;
    const RUBY_LINES_COUNT: u64 = 16;
    const RUBY_LINES_STARTS: u64 = 24;
    const RUBY_LINE_ENTRY_BYTES: usize = 12;
    const RUBY_STARTS_IN_HEAD: usize = 54;
    const RUBY_STARTS_IN_WORD: usize = 9;
    const RUBY_STARTS_IN_BLOCK: usize = 512;
    const RUBY_STARTS_BLOCK_BYTES: usize = 80;
    const RUBY_FACT_METHOD: usize = 0;
    const RUBY_FACT_OWNER: usize = 1;
    const RUBY_FACT_ID: usize = 2;
    const RUBY_FACT_SERIAL: usize = 3;
    const RUBY_FACT_IS_SINGLETON: usize = 4;
    const RUBY_FACT_CODE: usize = 5;
    const RUBY_FACT_WORDS: usize = 6;

    struct Config = "ruby_config" {
        tls: Tls, frame_bytes: u16, string_embedded: u16, body_lines: u16, body_parent: u16,
        class_style: u16, class_name: u16, class_attached: u16, singleton: u16,
    }
}
