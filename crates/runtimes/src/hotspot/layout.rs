//! The structures of `bpf/runtimes/hotspot/layout.h`, which documents them.

const IS_ARM64: bool = cfg!(target_arch = "aarch64");

unspool_linux::shared_with_c! {
    header = "runtimes/hotspot/layout.h";

    const HOTSPOT_RUNTIME: u32 = 2;
    const HOTSPOT_METHOD_FROM_FP: i64 = -3 * 8;
    const HOTSPOT_BYTECODE_FROM_FP: i64 = if IS_ARM64 { -9 * 8 } else { -8 * 8 };
    const HOTSPOT_EXCEPTION_PC: usize = if IS_ARM64 { 3 } else { 1 };
    const HOTSPOT_FRAME: u16 = 1;
    const HOTSPOT_RETURN: u16 = 2;
    const HOTSPOT_RETURN_WORDS: u16 = 2;
    const HOTSPOT_IN_REGISTER: u16 = 0xffff;

    struct Config = "hotspot_config" {
        code_start: u64, code_bytes: u64, interpreter_start: u64, interpreter_bytes: u64,
    }
    struct FrameItem = "hotspot_frame" { kind: u16, index: u16, bytecode: u32, method: u64 }
    struct ReturnItem = "hotspot_return" { kind: u16, place: u16, stack_pointer: u32, address: u64 }
}
