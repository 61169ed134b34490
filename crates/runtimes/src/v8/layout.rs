//! The structures of `bpf/runtimes/v8/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/v8/layout.h";

    const V8_RUNTIME: u32 = 3;
    const V8_CONTEXT_FROM_FP: i64 = -8;
    const V8_FUNCTION_FROM_FP: i64 = -16;
    const V8_BYTECODE_FROM_FP: i64 = -32;
    const V8_OFFSET_FROM_FP: i64 = -40;
    const V8_REGEXP_FROM_FP: i64 = 32;
    const V8_TAG: u64 = 1;
    const V8_SCRIPT_ID: u16 = 64;
    const V8_FUNCTION_ID_FROM_SCRIPT: u16 = 20;
    const V8_JAVASCRIPT: u16 = 1;
    const V8_WASM: u16 = 2;
    const V8_REGEXP: u16 = 3;
    const V8_STUB: u16 = 4;
    const V8_UNREAD: u16 = 5;
    const V8_AT_HAND: u16 = 6;
    const V8_MARKER_LIMIT: u64 = 96;

    struct Config = "v8_config" {
        function_shared: u16, shared_script: u16, wasm_marker: u16, regexp_marker: u16,
        bytecode_register: u16, offset_register: u16, function_register: u16, popped_bytes: u16,
    }
    struct Item = "v8_frame" {
        kind: u16, index: u16, offset: u32, object: u64, script_id: u32, function_id: u32,
    }
}
