//! The structures of `bpf/runtimes/perl/layout.h`, which documents them.

use crate::tls::Tls;

unspool_linux::shared_with_c! {
    header = "runtimes/perl/layout.h";

    const PERL_RUNTIME: u32 = 6;
    const PERL_STACK_CONTEXTS: u64 = 8;
    const PERL_STACK_PREVIOUS: u64 = 16;
    const PERL_STACK_TOP: u64 = 32;
    const PERL_STACK_TOP_CALL: u64 = 40;
    const PERL_STACK_TYPE: u64 = 44;
    const PERL_STACK_OF_SORT: i32 = 3;
    const PERL_CONTEXT_BYTES: u64 = 104;
    const PERL_CONTEXT_STATEMENT: u64 = 16;
    const PERL_CONTEXT_RETURN: u64 = 48;
    const PERL_CONTEXT_OUTER_CALL: u64 = 56;
    const PERL_CONTEXT_SUB: u64 = 72;
    const PERL_CONTEXT_TYPE: u8 = 0xf;
    const PERL_IN_EVAL: u8 = 11;
    const PERL_EVAL_OF_BLOCK: u8 = 0x40;
    const PERL_SUB_OF_PATTERN: u8 = 0x80;
    const PERL_SUB_IN_MATCH: u8 = 0xc0;
    const PERL_OP_TYPE: u64 = 32;
    const PERL_OP_TYPE_BITS: u16 = 0x1ff;
    const PERL_STATEMENT_LINE: u64 = 36;
    const PERL_STATEMENT_FILE: u64 = 48;
    const PERL_STATEMENT_SEQUENCE: u64 = 60;
    const PERL_VALUE_FLAGS: u64 = 12;
    const PERL_VALUE_ARRAY: u64 = 16;
    const PERL_SUB_PACKAGE: u64 = 32;
    const PERL_SUB_NAME: u64 = 56;
    const PERL_SUB_FLAGS: u64 = 92;
    const PERL_SUB_IS_NAMED: u32 = 0x8000;
    const PERL_SUB_IS_LEXICAL: u32 = 0x1_0000;
    const PERL_GLOB_NAME: u64 = 32;
    const PERL_GLOB_PACKAGE: u64 = 40;
    const PERL_HASH_HAS_EXTRA: u32 = 0x200_0000;
    const PERL_HASH_MAX: u64 = 24;
    const PERL_HASH_EXTRA: u64 = 32;
    const PERL_EXTRA_NAME_COUNT: u64 = 28;
    const PERL_KEY_TEXT: u64 = 8;
    const PERL_FILE_PREFIX_BYTES: u64 = 2;
    const PERL_KEYS_IN_BLOCK: u32 = 32;

    const PERL_FACT_STATEMENT: usize = 0;
    const PERL_FACT_SEQUENCE: usize = 1;
    const PERL_FACT_OP: usize = 2;
    const PERL_FACT_FLAGS: usize = 3;
    const PERL_OF_SUB: u64 = 0;
    const PERL_OF_EVAL: u64 = 1;
    const PERL_OF_PROGRAM: u64 = 2;
    const PERL_OP_FOLLOWS: u64 = 4;

    struct Config = "perl_config" {
        first_interpreter: u64, thread_key: u64, own_interpreter: u64, tls: Tls,
        op: u64, statement: u64, stack: u64, jump_buffer: u64,
        key_values: u16, has_file_globs: u16, has_extra_in_body: u16, call_op: u16,
    }
}
