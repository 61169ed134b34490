//! Asks gdb what it makes of a moment, by way of a core file.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::libc;

use super::State;
use super::process::Process;
use crate::support::{hex, output};

/// `struct elf_prstatus`: its size, and the offsets of `pr_pid` and `pr_reg`.
const STATUS_BYTES: usize = 336;
const STATUS_PID: usize = 32;
const STATUS_REGISTERS: usize = 112;

const LIST_FRAMES: &str = r#"python
def frames():
    found, frame = [], gdb.newest_frame()
    try:
        while frame and len(found) < 200:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
                found.append("%x" % frame.pc())
            frame = frame.older()
    except gdb.error:
        pass
    print("frames", *found)
end
set debug-file-directory /nonexistent
set backtrace past-main on
set backtrace past-entry on
"#;

/// Writes the thread's registers and writable memory as a core file.
pub(crate) fn write_core(path: &Path, process: &Process, State(r): &State) {
    let words = |words: &[u64]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let registers = words(&[
        r.r15, r.r14, r.r13, r.r12, r.rbp, r.rbx, r.r11, r.r10, r.r9, r.r8, r.rax, r.rcx, r.rdx,
        r.rsi, r.rdi, r.orig_rax, r.rip, r.cs, r.eflags, r.rsp, r.ss, r.fs_base, r.gs_base,
    ]);
    let mut status = vec![0; STATUS_BYTES];
    status[STATUS_PID] = 1;
    status[STATUS_REGISTERS..][..registers.len()].copy_from_slice(&registers);
    let note = |kind: i32, body: &[u8]| {
        [
            &[5, body.len() as i32, kind].map(i32::to_le_bytes).concat()[..],
            b"CORE\0\0\0\0",
            body,
        ]
        .concat()
    };
    let auxv = std::fs::read(format!("/proc/{}/auxv", process.thread)).unwrap();
    let mut segments = vec![(
        libc::PT_NOTE,
        0,
        [note(libc::NT_PRSTATUS, &status), note(libc::NT_AUXV, &auxv)].concat(),
    )];
    for mapping in process.mappings() {
        // The dynamic linker's list of libraries is reached through pages that it has since made
        // read-only.
        let is_needed = !mapping.permissions.contains('x') || mapping.path == Path::new("[vdso]");
        let is_small = mapping.addresses.end - mapping.addresses.start <= 256 << 10;
        let is_stack = mapping.addresses.contains(&r.rsp) || mapping.path == Path::new("[stack]");
        if (is_stack || (is_needed && is_small))
            && let Some(data) = process.bytes(&mapping.addresses)
        {
            segments.push((libc::PT_LOAD, mapping.addresses.start, data));
        }
    }

    // The file header, a program header for each segment, and then their bytes.
    let count = segments.len() as u64;
    let kind = u64::from(libc::ET_CORE) | u64::from(libc::EM_X86_64) << 16 | 1 << 32;
    let mut core = [*b"\x7fELF\x02\x01\x01\0", [0; 8]].concat();
    core.extend(words(&[kind, 0, 64, 0, 64 << 32 | 56 << 48, count]));
    let mut offset = 64 + 56 * count;
    for (kind, address, data) in &segments {
        let size = data.len() as u64;
        core.extend(words(&[
            u64::from(*kind) | 6 << 32,
            offset,
            *address,
            0,
            size,
            size,
            1,
        ]));
        offset += size;
    }
    for (.., data) in &segments {
        core.extend(data);
    }
    std::fs::write(path, core).unwrap();
}

/// The addresses in gdb's backtrace of each `(executable, core)`, leaf first.
pub(crate) fn backtraces(folder: &Path, cores: &[(PathBuf, PathBuf)]) -> Vec<Vec<u64>> {
    let mut script = LIST_FRAMES.to_owned();
    for (executable, core) in cores {
        script += &format!(
            "file {}\ncore-file {}\npython frames()\ncore-file\n",
            executable.display(),
            core.display()
        );
    }
    std::fs::write(folder.join("script"), script).unwrap();
    let printed = output(
        Command::new("gdb")
            .args(["-nx", "-batch", "-x", "script"])
            .current_dir(folder),
    );
    let lists = printed
        .lines()
        .filter_map(|line| line.strip_prefix("frames "));
    let found: Vec<Vec<_>> = lists
        .map(|list| list.split(' ').map(hex).collect())
        .collect();
    assert_eq!(found.len(), cores.len(), "{printed}");
    found
}
