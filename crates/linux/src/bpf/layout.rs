//! The structures of `bpf/layout.h`, which documents them.
#![expect(missing_docs, reason = "bpf/layout.h documents each of these")]

use unspool_unwind::{Cut, Registers};

crate::shared_with_c! {
    header = "layout.h";

    const REGISTER_COUNT: usize = Registers::COUNT;
    const CHUNK: usize = 4096;
    const MAX_EVENTS: usize = 8;
    const SLAB_BITS: u32 = 21;
    const MAX_SLABS: usize = 2047;
    const STATES_FOR_PROBES: usize = 4;
    const MAX_PIDS: u32 = 4 << 20;
    const QUEUE_BYTES: usize = 256 << 10;
    const QUEUE_WAKE_BYTES: usize = 192 << 10;
    const QUEUE_SLACK: usize = 10 << 10;
    const FRAME_POINTER_KEY: u64 = 0;
    const BUCKETS: usize = 4096;
    const BUCKET_SLOTS: usize = 8;
    const TABLE_NOT_LOADED: u32 = u32::MAX;
    const TABLE_UNREADABLE: u32 = u32::MAX - 1;
    const GENERATED_AND_WATCHED: u32 = u32::MAX - 2;

    const RULE_MISSING: u8 = 0;
    const RULE_UNSUPPORTED: u8 = 1;
    const RULE_INVALID: u8 = 2;
    const RULE_ROOT: u8 = 3;
    const RULE_SIGNAL: u8 = 4;
    const RULE_OFFSET: u8 = 5;
    const RULE_LOADED: u8 = 6;
    const RULE_PLT: u8 = 7;
    const RULE_SCALABLE: u8 = 8;
    const RULE_NON_LOCAL_JUMP: u8 = 9;
    const RULE_GO_GROW: u8 = 10;
    const RULE_GO_SYSTEM: u8 = 11;
    const RULE_GO_CGO: u8 = 12;
    const KEEPS_OTHERS: u8 = 1;
    const INTERRUPTS_CALLER: u8 = 2;
    const MAY_BE_NEW_THREAD: u8 = 4;
    const SAVED_SAME: i32 = 0;
    const SAVED_LOST: i32 = 1;
    const SAVED_AT: i32 = 2;
    const SAVED_VALUE: i32 = 3;
    const BASE_CFA: u8 = 63;

    const RECORD_SAMPLE: u16 = 0;
    const RECORD_CHUNK: u16 = 1;
    const RECORD_HAND_OFF: u16 = 2;
    const RECORD_LEAF: u16 = 3;
    const RECORD_RUNTIME_MESSAGE: u16 = 4;
    const RECORD_STACK_POINTERS: u16 = 5;
    const RECORD_RUNTIME_DATA: u16 = 6;
    const RECORD_HEAP: u16 = 7;
    const RECORD_WAKE: u16 = 8;
    const END_ROOT: u8 = 32;
    const END_HANDED_OFF: u8 = 33;
    const END_NO_USER_STACK: u8 = 34;

    const REQUEST_KEY: u32 = 1 << 30;
    const MAX_RUNTIMES_PER_PROCESS: usize = 4;
    const MAX_CONFIG_WORDS: usize = 29;
    const MAX_USER_BYTES: usize = 2048;
    const LESSON_SETS: usize = 2048;
    const LESSON_WAYS: usize = 4;
    const LEAF_CODE_BYTES: usize = 96;
    const LEAF_WORDS: usize = 8;

    const NO_REGISTER: u16 = 0xffff;
    const SITE_PROBE: u32 = 0;
    const SITE_ALLOCATE: u32 = 1;
    const SITE_MAP: u32 = 2;
    const SITE_THROWING: u32 = 3;
    const SITE_RETURN: u32 = 4;
    const SITE_FREE: u32 = 5;
    const ORIGIN_PRELOAD: u32 = 0;
    const ORIGIN_PROGRAM: u32 = 1;
    const ORIGIN_FUNCTION: u32 = 2;
    const SITE_OPERANDS: usize = 4;
    const MAX_SITES: usize = 4096;
    const HEAP_SLOT_BITS: u32 = 17;
    const NOTE_LOST_ALLOCATIONS: usize = 0;
    const NOTE_LOST_FREES: usize = 1;
    const NOTES_LOST_AT: usize = 2;
    const NOTES_WATCHED: usize = NOTES_LOST_AT + (1 << HEAP_SLOT_BITS);
    const HEAP_NOTES: usize = NOTES_WATCHED + (1 << HEAP_SLOT_BITS);
    const HEAP_ALLOCATED: u32 = 0;
    const HEAP_MAPPED: u32 = 1;
    const HEAP_UNFOLLOWED: u32 = 2;
    const HEAP_FREED: u32 = 3;
    const HEAP_UNMAPPED: u32 = 4;

    const WAKE_BY_THREAD: u16 = 0;
    const WAKE_BY_TIMER: u16 = 1;
    const WAKE_BY_NETWORK: u16 = 2;
    const WAKE_BY_INTERRUPT: u16 = 3;
    const TIMED_THREADS: u32 = 1 << 14;
    const GLIMPSE_WORDS: usize = 32;

    struct Settings = "settings" {
        attach_time: u64, code_mask: u64, kernel_stack_bytes: u64,
        pid_namespace: u32, wake_bytes: u32, copy_limit: u32, only_targets: u16, cross_check: u16,
        call_period: u64, own_pid: u32, has_exclusions: u8, sees_switches: u8, cpu_count: u16,
        heap_interval: u64, first_probe_state: u32, crash_state: u32, event: u32, is_at_call_entry: u32,
    }
    struct Operand = "operand" { constant: i64, base: u16, index: u16, scale: u16, bytes: u8, is_in_memory: u8 }
    struct Site = "site" { action: u32, origin: u32, operands: [Operand; SITE_OPERANDS] }
    struct HeapEvent = "heap_event" {
        kind: u16, cpu: u16, pid: u32, time: u64, what: u32, origin: u32, address: u64, size: u64, weight: u64,
    }
    struct Rule = "rule" {
        kind: u8, flags: u8, base: u8, index: u8, scale: u32, offset: i32, addend: i32,
        pc: i32, sp: i32, fp: i32, extra: i32,
    }
    struct Page = "page" { rows: u32, count: u32 }
    struct Mapping = "mapping" {
        start: u64, origin: u64, key: u64,
        chunks: u32, pages: u32, page_count: u32, rules: u32, rule_count: u32, steps: u32,
    }
    struct Stamp = "stamp" { start_time: u64, exec_id: u64, exec_vm: u64, lock_sequence: u64 }
    struct Process = "process" {
        generation: u64, stamp: Stamp, mapping_count: u32, strict: u16, has_request: u8, has_runtime_frames: u8,
        unused: [u64; 2],
    }
    struct RuntimeRequest = "runtime_request" {
        runtime: u32, needs_stack_pointers: u32, code_start: u64, code_bytes: u64, config: [u64; MAX_CONFIG_WORDS],
    }
    struct Request = "request" { generation: u64, count: u32, lessons: u32 }
    struct Lesson = "lesson" { key: u64, check: u64, rule: Rule }
    struct Sample = "sample" {
        kind: u16, cpu: u16, user_frames: u16, kernel_frames: u8, end: u8,
        time: u64, period: u64, generation: u64, pid: u32, tid: u32, kept_frames: u32, fatal_signal: u16,
        event: u16,
    }
    struct Queue = "queue" { head: u64, tail: u64, unused: [u64; 6], bytes: [u8; QUEUE_BYTES + QUEUE_SLACK] }
    struct HandOff = "hand_off" {
        kind: u16, cpu: u16, known: u32, time: u64, stamp: Stamp, copied_to: u64, vector_granules: u64,
        registers: [u64; REGISTER_COUNT],
    }
    struct Chunk = "chunk" { kind: u16, cpu: u16, unused: u32, time: u64, address: u64 }
    struct Part = "part" { kind: u16, cpu: u16, pid: u32, time: u64 }
    struct Leaf = "leaf" { code_bytes: u64, link: u64, words: [u64; LEAF_WORDS], code: [u8; LEAF_CODE_BYTES] }
    struct RuntimeTag = "runtime_tag" { runtime: u32, bytes: u32 }
    struct Stopped = "stopped" { pc: u64, thread_pointer: u64, shadow_pointer: u64, registers: [u64; REGISTER_COUNT] }
    struct Wake = "wake" {
        kind: u16, cpu: u16, pid: u32, time: u64, tid: u32, source: u16, has_stack: u16,
        woken_pid: u32, woken_tid: u32, name: [u8; 16],
    }
    struct Glimpse = "glimpse" { task: u64, ids: u64, on_stack: u64, words: [u64; GLIMPSE_WORDS] }
    struct Counters = "counters" { runs: u64, lost: u64 }
}

/// The cuts that the kernel walker makes, by their names in C.
pub const CUTS: [(&str, Cut); 11] = [
    ("CUT_NO_RULE", Cut::NoRule),
    ("CUT_UNSUPPORTED_RULE", Cut::UnsupportedRule),
    ("CUT_INVALID_RULE", Cut::InvalidRule),
    ("CUT_LOST_REGISTER", Cut::LostRegister),
    ("CUT_UNREADABLE_STACK", Cut::UnreadableStack),
    ("CUT_BAD_RETURN_ADDRESS", Cut::BadReturnAddress),
    ("CUT_TOO_DEEP", Cut::TooDeep),
    ("CUT_NOT_64_BIT", Cut::Not64Bit),
    ("CUT_UNREADABLE_FILE", Cut::UnreadableFile),
    ("CUT_OVERLOADED", Cut::Overloaded),
    ("CUT_NON_LOCAL_JUMP", Cut::NonLocalJump),
];

#[cfg(test)]
mod tests {
    use unspool_unwind::MAX_FRAMES;
    use unspool_unwind_build::Table;

    use super::*;

    #[test]
    fn the_c_header_agrees_with_the_user_walkers_constants() {
        c_header::assert_values(&CUTS.map(|(name, cut)| (name, cut as u64)));
        c_header::assert_values(&[
            ("MAX_FRAMES", MAX_FRAMES as u64),
            ("PAGE_BITS", Table::PAGE_BITS.into()),
            ("MAX_STEPS", Table::MAX_STEPS as u64),
            ("sizeof(struct rule)", unspool_unwind::Rule::BYTES as u64),
        ]);
    }
}
