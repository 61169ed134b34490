//! A small shared library with one known stack: `root` calls `leaf`.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use unspool_linux::perf::Mapped;

/// Where every script maps its libraries, and how much of each.
pub(super) const BASE: u64 = 0x7000_0000_0000;
const LENGTH: u64 = 1 << 20;

/// The linker is told to put the code here, at the same offset in the file as in memory.
const CODE: u64 = 0x1000;
/// The offsets of the instruction in `leaf`, and of the one that it returns to.
pub(super) const IN_LEAF: u64 = CODE + 0x10;
pub(super) const AFTER_CALL: u64 = CODE + 5;

/// The offset of a return address in [`Library::with_calls`].
pub(super) fn after_call(index: u64) -> u64 {
    CODE + 64 * (index + 1) + 5
}

fn root_and_leaf(frame_bytes: usize) -> String {
    format!(
        "root: .cfi_startproc; .cfi_undefined rip; call leaf; hlt; .cfi_endproc
        .balign 16
        leaf: .cfi_startproc; .cfi_def_cfa_offset {}; jmp leaf; .cfi_endproc
        ",
        frame_bytes + 8
    )
}

pub(super) struct Library {
    path: PathBuf,
    /// The bytes that `leaf` has on the stack below its return address.
    pub(super) frame_bytes: usize,
}

impl Library {
    /// Each library of a test is to have other `frame_bytes`, so that its stack can be walked with
    /// no other's table. `padding` is a number of further functions, which make its table larger.
    pub(super) fn build(folder: &Path, name: &str, frame_bytes: usize, padding: usize) -> Self {
        let mut source = root_and_leaf(frame_bytes);
        for index in 0..padding {
            let offset = 16 + 8 * (index % 7);
            writeln!(
                source,
                ".cfi_startproc; .cfi_def_cfa_offset {offset}; hlt; .cfi_endproc"
            )
            .unwrap();
        }
        Self::link(folder, name, &source, frame_bytes)
    }

    /// One that also has `count` functions with a call, which ends at [`after_call`].
    pub(super) fn with_calls(folder: &Path, name: &str, frame_bytes: usize, count: u64) -> Self {
        let mut source = root_and_leaf(frame_bytes);
        for _ in 0..count {
            source += ".balign 64; .cfi_startproc; call leaf; ret; .cfi_endproc\n";
        }
        Self::link(folder, name, &source, frame_bytes)
    }

    fn link(folder: &Path, name: &str, source: &str, frame_bytes: usize) -> Self {
        let path = folder.join(name);
        let source_path = path.with_extension("s");
        fs::write(&source_path, source).unwrap();
        let status = Command::new("cc")
            .args([
                "-shared",
                "-nostdlib",
                &format!("-Wl,-Ttext={CODE:#x}"),
                "-o",
            ])
            .args([&path, &source_path])
            .status()
            .expect("cc is installed");
        assert!(status.success());
        Self { path, frame_bytes }
    }

    pub(super) fn delete(&self) {
        fs::remove_file(&self.path).unwrap();
    }

    pub(super) fn mapped_at(&self, start: u64) -> Mapped {
        let status = self.path.metadata().unwrap();
        Mapped {
            addresses: start..start + LENGTH,
            offset: 0,
            device: status.dev(),
            inode: status.ino(),
            path: self.path.clone(),
        }
    }
}
