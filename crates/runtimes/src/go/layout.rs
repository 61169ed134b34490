//! The structures of `bpf/runtimes/go/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/go/layout.h";

    const GO_RUNTIME: u32 = 8;
    const GO_MAX_LABELS: usize = 32;

    struct Config = "go_config" { current_goroutine: u16, labels: u16, has_map: u32 }
    struct Text = "go_text" { address: u64, bytes: u32, is_copied: u32 }
}
