//! The structures of `bpf/runtimes/hotspot/layout.h`, which documents them.

pub(super) const IS_ARM64: bool = cfg!(target_arch = "aarch64");

unspool_linux::shared_with_c! {
    header = "runtimes/hotspot/layout.h";

    const HOTSPOT_RUNTIME: u32 = 2;
    const HOTSPOT_SENDER_SP_FROM_FP: i32 = -8;
    const HOTSPOT_METHOD_FROM_FP: i32 = -24;
    const HOTSPOT_METHOD_REGISTER: u8 = if IS_ARM64 { 12 } else { 3 };
    const HOTSPOT_BYTECODE_REGISTER: u8 = if IS_ARM64 { 22 } else { 13 };
    const HOTSPOT_ENTRY_PARENT: u64 = 8;
    const HOTSPOT_ENTRY_FLAGS: u64 = 32;
    const HOTSPOT_ENTRY_FRAME: u64 = 80;
    const HOTSPOT_PLAIN_OOPS: u16 = 0;
    const HOTSPOT_NARROW_OOPS: u16 = 1;
    const HOTSPOT_COLORED_OOPS: u16 = 2;
    const HOTSPOT_HEAPS: usize = 4;
    const HOTSPOT_UNFRAMED_RANGES: usize = 4;
    const HOTSPOT_HEADER_BYTES: usize = 384;

    const HOTSPOT_INTERPRETED: u16 = 1;
    const HOTSPOT_INTERPRETED_SOMEWHERE: u16 = 2;
    const HOTSPOT_ORIGINAL_PC: u16 = 3;
    const HOTSPOT_COMPILE_ID: u16 = 4;
    const HOTSPOT_PARTLY_BUILT: u16 = 5;
    const HOTSPOT_TAUGHT: u16 = 6;
    const HOTSPOT_UNLOADED: u16 = 7;
    const HOTSPOT_INTERPRETED_ON_HEAP: u16 = 8;
    const HOTSPOT_COMPILED_ON_HEAP: u16 = 9;
    const HOTSPOT_END_OF_HEAP: u16 = 10;

    struct CodeRange = "hotspot_range" { start: u32, bytes: u32 }
    struct Fields = "hotspot_fields" {
        name: u16, size: u16, frame_size: u16, frame_complete: u16, compile_id: u16, stubs: u16,
        original_pc: u16, code_begin: u16, verified_entry: u16,
        code_begin_is_pointer: u8, verified_entry_is_pointer: u8,
    }
    struct Chunks = "hotspot_chunks" {
        oop_base: u64, oop_style: u16, oop_shift: u16,
        tail: u16, parent: u16, sp: u16, bottom: u16, stack: u16, unused: u16,
    }
    struct Config = "hotspot_config" {
        maps: [u64; HOTSPOT_HEAPS], heap_starts: [u32; HOTSPOT_HEAPS],
        method_name: u64, vtable_name: u64, unloaded_classes: u64,
        interpreter: CodeRange, unframed: [CodeRange; HOTSPOT_UNFRAMED_RANGES], thawing: CodeRange,
        chunks: Chunks, fields: Fields,
        call_stub_return: u32, segment_bits: u16, block_header_bytes: u16, bytecode_from_fp: i32,
    }
    struct Item = "hotspot_item" { kind: u16, index: u16, number: u32, word: u64 }
}
