//! The structures of `bpf/layout.h`, which documents them.
#![expect(missing_docs, reason = "bpf/layout.h documents each of these")]

use bytemuck::{Pod, Zeroable};
use unspool_unwind::{Cut, Registers};

/// Declares what both sides share, and lists it as C expressions with their values for the test
/// below.
macro_rules! shared {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    Self::zeroed()
                }
            }
        )*

        #[cfg(test)]
        fn facts() -> Vec<(&'static str, u64)> {
            vec![
                $((stringify!($constant), $constant as u64),)*
                $(
                    (concat!("sizeof(struct ", $c_name, ")"), size_of::<$name>() as u64),
                    $((
                        concat!("__builtin_offsetof(struct ", $c_name, ", ", stringify!($field), ")"),
                        std::mem::offset_of!($name, $field) as u64,
                    ),)*
                )*
            ]
        }
    };
}

shared! {
    const REGISTER_COUNT: usize = Registers::COUNT;
    const CHUNK: usize = 4096;
    const SLAB_BITS: u32 = 21;
    const MAX_SLABS: usize = 2047;
    const STATES_FOR_PROBES: usize = 4;
    const MAX_PIDS: u32 = 4 << 20;
    const BUCKETS: usize = 4096;
    const BUCKET_SLOTS: usize = 8;
    const TABLE_NOT_LOADED: u32 = u32::MAX;
    const TABLE_UNREADABLE: u32 = u32::MAX - 1;
    const GENERATED_OR_HAND_OFF: u32 = u32::MAX - 2;
    const GENERATED_AND_WATCHED: u32 = u32::MAX - 3;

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
    const END_ROOT: u8 = 32;
    const END_HANDED_OFF: u8 = 33;
    const END_NO_USER_STACK: u8 = 34;

    const REQUEST_KEY: u32 = 1 << 30;
    const PYTHON_FRAME_PER_LOOP: u16 = 1;
    const PYTHON_C_FRAMES: u16 = 2;
    const PYTHON_ENTRY_FRAMES: u16 = 3;
    const PYTHON_ABSENT: u16 = 0xffff;
    const LEAF_CODE_BYTES: usize = 96;
    const LEAF_WORDS: usize = 8;
    const TEXT_NAME: u16 = 0;
    const TEXT_FILE: u16 = 1;
    const TEXT_LINES: u16 = 2;
    const MAX_TEXT_BYTES: usize = 16 << 10;
    const CLUE_WORDS: u16 = 1;
    const CLUE_PYTHON: u16 = 2;
    const CLUE_LOOP: u16 = 3;
    const CLUE_BROKEN: u16 = 4;
    const CLUE_TOO_DEEP: u16 = 5;
    const CLUE_SUSPENDED: u16 = 6;
    const CLUE_INTERPRETER: u16 = 7;
    const CLUE_RETURN: u16 = 8;
    const OUTERMOST: u64 = u64::MAX;
    const RETURN_WORDS: u16 = 2;
    const RETURN_IN_REGISTER: u16 = 0xffff;

    struct Settings = "settings" {
        attach_time: u64, code_mask: u64, kernel_stack_bytes: u64,
        pid_namespace: u32, wake_bytes: u32, copy_limit: u32, only_targets: u16, cross_check: u16,
        call_period: u64, own_pid: u32, has_exclusions: u8, sees_switches: u8, cpu_count: u16,
    }
    struct Rule = "rule" {
        kind: u8, flags: u8, base: u8, index: u8, scale: u32, offset: i32, addend: i32,
        pc: i32, sp: i32, fp: i32, extra: i32,
    }
    struct Page = "page" { rows: u32, count: u32 }
    struct Mapping = "mapping" {
        start: u64, origin: u64, chunks: u32, pages: u32, page_count: u32, rules: u32, rule_count: u32, steps: u32,
    }
    struct Stamp = "stamp" { start_time: u64, exec_id: u64, exec_vm: u64, lock_sequence: u64 }
    struct Process = "process" {
        generation: u64, stamp: Stamp, mapping_count: u32, strict: u16, has_request: u16, unused: [u64; 2],
    }
    struct Python = "python" {
        interpreters: u64, code_type: u64, loop_starts: [u64; 2], loop_bytes: [u32; 2],
        style: u16, has_code_versions: u16, object_type: u16, interpreter_next: u16, interpreter_threads: u16,
        thread_previous: u16, thread_next: u16, thread_interpreter: u16, thread_id: u16, thread_frame: u16,
        c_frame_frame: u16, c_frame_previous: u16,
        frame_bytes: u16, frame_previous: u16, frame_code: u16, frame_instruction: u16, frame_mark: u16, frame_copy: u16,
        code_first_line: u16, code_name: u16, code_file: u16, code_lines: u16, code_instructions: u16, code_copies: u16,
        text_length: u16, string_state: u16, string_kind_bit: u16, string_ascii_data: u16, string_other_data: u16,
        bytes_data: u16,
        frame_generator: u16, frame_saved_stack: u16, frame_state: u16, generator_running: u16, unused: [u16; 2],
    }
    struct Words = "words" {
        start: u64, watched_start: u64, bytes: u32, watched_bytes: u32,
        value_at: i16, small_at: i16, small_follows_value: u32,
    }
    struct Request = "request" { generation: u64, python: Python, words: Words }
    struct Sample = "sample" {
        kind: u16, cpu: u16, user_frames: u16, kernel_frames: u8, end: u8,
        time: u64, weight: u64, generation: u64, pid: u32, tid: u32,
    }
    struct HandOff = "hand_off" {
        kind: u16, cpu: u16, known: u32, time: u64, stamp: Stamp, copied_to: u64, vector_granules: u64,
        registers: [u64; REGISTER_COUNT],
    }
    struct Chunk = "chunk" { kind: u16, cpu: u16, unused: u32, time: u64, address: u64 }
    struct Part = "part" { kind: u16, cpu: u16, pid: u32, time: u64 }
    struct Leaf = "leaf" { code_bytes: u64, link: u64, words: [u64; LEAF_WORDS], code: [u8; LEAF_CODE_BYTES] }
    struct Text = "text" { key: u64, first_line: u32, which: u16, width: u16 }
    struct Clue = "clue" { kind: u16, frame: u16, small: u32, value: u64 }
    struct Stopped = "stopped" { pc: u64, thread_pointer: u64, registers: [u64; REGISTER_COUNT] }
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
    use std::io::Write;
    use std::process::{Command, Stdio};

    use unspool_unwind::MAX_FRAMES;
    use unspool_unwind_build::Table;

    use super::*;

    #[test]
    fn a_c_compiler_agrees_with_every_size_offset_and_constant() {
        let mut facts = facts();
        facts.extend(CUTS.map(|(name, cut)| (name, cut as u64)));
        facts.extend([
            ("MAX_FRAMES", MAX_FRAMES as u64),
            ("PAGE_BITS", Table::PAGE_BITS.into()),
        ]);
        facts.extend([
            ("MAX_STEPS", Table::MAX_STEPS as u64),
            ("sizeof(struct rule)", unspool_unwind::Rule::BYTES as u64),
        ]);

        let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bpf/layout.h");
        let arguments = [
            &format!("-DARCH_{}", std::env::consts::ARCH),
            "-fsyntax-only",
            "-include",
            header,
            "-xc",
            "-",
        ];
        let mut compiler = Command::new("cc")
            .args(arguments)
            .stdin(Stdio::piped())
            .spawn()
            .expect("cc is installed");
        for (expression, value) in facts {
            writeln!(
                compiler.stdin.as_ref().unwrap(),
                "_Static_assert({expression} == {value}, \"{expression}\");"
            )
            .unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
