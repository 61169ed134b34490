//! The structures of `bpf/runtimes/v8/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/v8/layout.h";

    const V8_RUNTIME: u32 = 3;
    const V8_BYTECODE_FROM_FP: i64 = -32;
    const V8_LENGTH_IN_BYTECODE: u64 = 11;

    struct Config = "v8_config" { interpreter_start: u64, interpreter_bytes: u64 }
    struct FrameItem = "v8_frame" { index: u32, length: u32, bytecode: u64 }
}
