//! Where each release of CPython keeps what the kernel walker reads. The structures are the same on
//! both architectures.

use unspool_linux::bpf::layout::{
    PYTHON_ABSENT, PYTHON_C_FRAMES, PYTHON_ENTRY_FRAMES, PYTHON_FRAME_PER_LOOP, Python,
};
use unspool_linux::process_memory::field;

/// More than any `_Py_DebugOffsets` that we read.
pub(super) const DEBUG_OFFSETS_BYTES: u64 = 1024;

/// The offsets of Python 3.`minor`, with that of `interpreters.head` in `_PyRuntime` as
/// `interpreters`. From 3.13, `runtime` is the start of that variable, which holds them.
pub(super) fn of(minor: u8, runtime: &[u8]) -> Option<Python> {
    let common = Python {
        style: PYTHON_ENTRY_FRAMES,
        has_code_versions: (minor >= 12).into(),
        object_type: 8,
        thread_next: 8,
        thread_interpreter: 16,
        c_frame_frame: PYTHON_ABSENT,
        code_copies: PYTHON_ABSENT,
        text_length: 16,
        string_state: 32,
        string_kind_bit: 2,
        string_ascii_data: 48,
        string_other_data: 72,
        bytes_data: 32,
        ..Python::default()
    };
    let with_c_frames = Python {
        interpreters: 40,
        thread_frame: 56,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        ..common
    };
    let layout = match minor {
        9 | 10 => Python {
            style: PYTHON_FRAME_PER_LOOP,
            interpreters: 32,
            interpreter_threads: 8,
            thread_id: 176,
            thread_frame: 24,
            frame_previous: 24,
            frame_code: 32,
            frame_instruction: if minor == 9 { 104 } else { 96 },
            frame_generator: if minor == 9 { 96 } else { 88 },
            frame_saved_stack: if minor == 9 { 72 } else { 80 },
            frame_state: if minor == 9 { 116 } else { 108 },
            generator_running: if minor == 9 { 24 } else { PYTHON_ABSENT },
            code_first_line: 40,
            code_name: 112,
            code_file: 104,
            code_lines: 120,
            ..common
        },
        11 => Python {
            style: PYTHON_C_FRAMES,
            interpreter_threads: 16,
            thread_id: 152,
            c_frame_frame: 8,
            c_frame_previous: 16,
            frame_previous: 48,
            frame_code: 32,
            frame_instruction: 56,
            frame_mark: 68,
            code_first_line: 72,
            code_instructions: 184,
            ..with_c_frames
        },
        12 => Python {
            interpreter_threads: 72,
            thread_id: 136,
            c_frame_frame: 0,
            frame_previous: 8,
            frame_instruction: 56,
            frame_mark: 70,
            code_first_line: 68,
            code_instructions: 192,
            string_ascii_data: 40,
            string_other_data: 56,
            ..with_c_frames
        },
        13 | 14 => stated(minor, runtime, common)?,
        _ => return None,
    };
    // In 3.11 the frame's owner follows its mark.
    let ends = [
        layout.frame_previous + 8,
        layout.frame_code + 8,
        layout.frame_instruction + 8,
        layout.frame_mark + 2,
    ];
    Some(Python {
        frame_bytes: ends.into_iter().fold(layout.frame_copy + 4, u16::max),
        ..layout
    })
}

/// Reads `_Py_DebugOffsets`, whose own layout is fixed within a release.
fn stated(minor: u8, runtime: &[u8], common: Python) -> Option<Python> {
    // A field's place among its words, in 3.13 and in 3.14.
    let word = |old: u64, new: u64| {
        let offset: u64 = field(runtime, 8 * if minor == 13 { old } else { new })?;
        u16::try_from(offset)
            .ok()
            .filter(|&offset| offset < 1 << 15)
    };
    let has_copies = minor == 14 && word(2, 2)? != 0;
    runtime.starts_with(b"xdebugpy").then_some(Python {
        interpreters: word(5, 5)?.into(),
        interpreter_next: word(8, 8)?,
        interpreter_threads: word(9, 9)?,
        thread_previous: word(20, 23)?,
        thread_next: word(21, 24)?,
        thread_interpreter: word(22, 25)?,
        thread_frame: word(23, 26)?,
        thread_id: word(24, 27)?,
        frame_previous: word(29, 32)?,
        frame_code: word(30, 33)?,
        frame_instruction: word(31, 34)?,
        frame_mark: word(33, 36)?,
        frame_copy: if has_copies { word(0, 38)? } else { 0 },
        code_file: word(35, 40)?,
        code_name: word(37, 42)?,
        code_lines: word(38, 43)?,
        code_first_line: word(39, 44)?,
        code_instructions: word(43, 48)?,
        code_copies: if has_copies {
            word(0, 49)?
        } else {
            PYTHON_ABSENT
        },
        object_type: word(45, 51)?,
        bytes_data: word(66, 76)?,
        string_state: word(68, 78)?,
        string_kind_bit: if has_copies { 8 } else { 2 },
        text_length: word(69, 79)?,
        string_ascii_data: word(70, 80)?,
        string_other_data: word(70, 80)? + 16,
        ..common
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use unspool_elf::{Dynamic, Elf};

    use super::super::Interpreter;

    /// Compares our offsets for an installation's executable with those that a C compiler finds in
    /// its headers.
    fn assert_agrees_with_headers(release: &str) {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let toolchains = std::env::var_os("UNSPOOL_TOOLCHAINS")
            .map_or(here.join("../../target/toolchains"), Into::into);
        let (python, scratch) = (
            toolchains.join(format!("python-{release}")),
            tempfile::tempdir().unwrap(),
        );
        let file = Elf::open(&python.join("bin/python3")).expect("run scripts/toolchains");
        let ours = Interpreter::examine(&file, &Dynamic::read(&file).unwrap())
            .unwrap()
            .layout;
        let runtime = Dynamic::read(&file)
            .unwrap()
            .export("_PyRuntime")
            .unwrap()
            .start;
        let ours = format!(
            "{:?}",
            super::Python {
                interpreters: ours.interpreters - runtime,
                ..ours
            }
        );

        let script = format!(r#"cc -I "$0/include/python{release}" "$1" -o offsets && ./offsets"#);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .arg(&python)
            .arg(here.join("tests/python_offsets.c"))
            .current_dir(&scratch);
        let output = shell.output().unwrap();
        let theirs = String::from_utf8(output.stdout).unwrap();
        assert!(
            theirs.lines().count() >= 20,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        for field in theirs.lines() {
            assert!(
                ours.contains(&format!(" {field},")),
                "Python {release} has {field}, and we have {ours}"
            );
        }
    }

    #[test]
    fn the_oldest_and_newest_releases_agree_with_their_headers() {
        ["3.9", "3.14"]
            .into_iter()
            .for_each(assert_agrees_with_headers);
    }

    #[test]
    #[ignore = "runs under make test-runtimes"]
    fn every_runtime_agrees_with_its_headers() {
        [
            "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t",
        ]
        .into_iter()
        .for_each(assert_agrees_with_headers);
    }
}
