//! The structures of `bpf/runtimes/otel/layout.h`, which documents them.

use crate::tls::Tls;

unspool_linux::shared_with_c! {
    header = "runtimes/otel/layout.h";

    const OTEL_RUNTIME: u32 = 7;

    struct Config = "otel_config" { tls: Tls, variable: u64 }
    struct Record = "otel_record" {
        trace_id: [u8; 16], span_id: [u8; 8], valid: u8, trace_flags: u8, attribute_bytes: u16,
    }
}
