//! The structures of `bpf/runtimes/tls/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/tls/layout.h";

    const TLS_NONE: u8 = 0;
    const TLS_FIXED: u8 = 1;
    const TLS_OFFSET_IN_SLOT: u8 = 2;
    const TLS_MODULE_IN_SLOT: u8 = 3;
    const TLS_DESCRIPTOR_IN_SLOT: u8 = 4;
    const TLS_LOWEST_ADDRESS: i64 = 4 << 20;
    const TLS_GLIBC_MODULE_BYTES: u8 = 16;
    const TLS_MUSL_MODULE_BYTES: u8 = 8;
    const TLS_MAX_WORDS: u64 = 64;

    struct Tls = "tls" { slot: u64, offset: i32, way: u8, module_bytes: u8, words: u16 }
}
