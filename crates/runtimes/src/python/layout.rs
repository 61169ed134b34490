//! The structures of `bpf/runtimes/python/layout.h`, which documents them.

unspool_linux::shared_with_c! {
    header = "runtimes/python/layout.h";

    const PYTHON_RUNTIME: u32 = 1;
    const PYTHON_FRAME_PER_LOOP: u16 = 1;
    const PYTHON_C_FRAMES: u16 = 2;
    const PYTHON_ENTRY_FRAMES: u16 = 3;
    const PYTHON_ABSENT: u16 = 0xffff;
    const PYTHON_OWNED_BY_LOOP: u8 = 3;
    const PYTHON_FRAME_EXECUTING: u8 = 0;
    const PYTHON_STRING_KIND: u32 = 7;
    const PYTHON_STRING_COMPACT: u32 = 8;
    const PYTHON_STRING_ASCII: u32 = 16;

    const PYTHON_FRAME: u32 = 1;
    const PYTHON_LOOP: u32 = 2;
    const PYTHON_BROKEN: u32 = 3;
    const PYTHON_TOO_DEEP: u32 = 4;
    const PYTHON_SUSPENDED: u32 = 5;
    const PYTHON_INTERPRETER: u32 = 6;
    const PYTHON_LEFT_OUT: u32 = 7;
    const PYTHON_GIL_HOLDER: u32 = 8;
    const PYTHON_SOMEWHERE: u32 = 1 << 31;
    const PYTHON_OUTERMOST: u64 = u64::MAX;

    const PYTHON_TEXT_NAME: u16 = 0;
    const PYTHON_TEXT_FILE: u16 = 1;
    const PYTHON_TEXT_LINES: u16 = 2;
    const PYTHON_MAX_TEXT_BYTES: usize = 16 << 10;

    struct Config = "python_config" {
        interpreters: u64, code_type: u64,
        hot_loop_start: u64, cold_loop_start: u64, hot_loop_bytes: u32, cold_loop_bytes: u32,
        style: u16, has_code_versions: u16, object_type: u16,
        interpreter_next: u16, interpreter_threads: u16,
        thread_previous: u16, thread_next: u16, thread_interpreter: u16, thread_id: u16,
        thread_frame: u16, c_frame_frame: u16, c_frame_previous: u16,
        frame_bytes: u16, frame_previous: u16, frame_code: u16, frame_instruction: u16,
        frame_mark: u16, frame_copy: u16,
        code_first_line: u16, code_name: u16, code_file: u16, code_lines: u16,
        code_instructions: u16, code_copies: u16,
        text_length: u16, string_state: u16, string_kind_bit: u16, string_ascii_data: u16,
        string_other_data: u16, bytes_data: u16,
        frame_generator: u16, frame_saved_stack: u16, frame_state: u16, generator_running: u16,
        gil: u16, has_gil_in_interpreter: u16, gil_holder: u16, thread_native_id: u16,
        unused: [u16; 2],
    }
    struct Item = "python_item" { kind: u32, instruction: u32, value: u64 }
    struct Text = "python_text" { key: u64, first_line: u32, which: u16, width: u16 }
}
