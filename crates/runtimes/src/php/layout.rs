//! The structures of `bpf/runtimes/php/layout.h`, which documents them.

use crate::tls::Tls;

unspool_linux::shared_with_c! {
    header = "runtimes/php/layout.h";

    const PHP_RUNTIME: u32 = 5;
    const PHP_GLOBALS_BAILOUT: u64 = 416;
    const PHP_FRAME_OPLINE: u64 = 0;
    const PHP_FRAME_FUNCTION: u64 = 24;
    const PHP_FRAME_THIS: u64 = 32;
    const PHP_FRAME_CALL_INFO: u64 = 40;
    const PHP_FRAME_PREVIOUS: u64 = 48;
    const PHP_CALL_TOP: u32 = 1 << 17;
    const PHP_IS_OBJECT: u8 = 8;
    const PHP_FUNCTION_NAME: u64 = 8;
    const PHP_FUNCTION_SCOPE: u64 = 16;
    const PHP_INTERNAL_FUNCTION: u8 = 1;
    const PHP_CLASS_NAME: u64 = 8;
    const PHP_STRING_TEXT: u64 = 24;
    const PHP_OP_BYTES: u64 = 32;
    const PHP_OP_LINE: u64 = 24;
    const PHP_STORAGE_THREAD: u64 = 16;
    const PHP_MAX_DELEGATING: usize = 128;

    struct Config = "php_config" {
        globals: u64, tls: Tls,
        globals_frame: u16, function_op_count: u16, function_ops: u16, function_file: u16,
        generator_frame: u16, generator_parent: u16, unused: [u16; 2],
    }
}
