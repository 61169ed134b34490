//! The structures of `bpf/runtimes/script/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/script/layout.h";

    const SCRIPT_FRAME: u32 = 1;
    const SCRIPT_LOOP: u32 = 2;
    const SCRIPT_ANCHOR: u32 = 3;
    const SCRIPT_OTHER_STACK: u32 = 4;
    const SCRIPT_BROKEN: u32 = 5;
    const SCRIPT_TOO_DEEP: u32 = 6;
    const SCRIPT_LEFT_OUT: u32 = 7;
    const SCRIPT_SOMEWHERE: u32 = u32::MAX;

    const SCRIPT_NAME: u32 = 0;
    const SCRIPT_OWNER: u32 = 1;
    const SCRIPT_FILE: u32 = 2;
    const SCRIPT_FIRST_TABLE: u32 = 3;
    const SCRIPT_SECOND_TABLE: u32 = 4;
    const SCRIPT_FACTS: u32 = 5;
    const SCRIPT_FACT_WORDS: usize = 7;
    const SCRIPT_MAX_TEXT_BYTES: usize = 4096;

    struct Item = "script_item" { kind: u32, position: u32, value: u64 }
    struct Part = "script_part" { key: u64, unread_at: u64, unread_bytes: u32, which: u32 }
}
