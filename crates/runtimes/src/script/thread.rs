//! A thread that is read from user space, and its thread-local variables.

use bytemuck::Pod;
use unspool_elf::{Dynamic, Elf, ThreadLocalBlock};

use super::layout::{
    SCRIPT_MAX_TLS_WORDS, SCRIPT_TLS_FIXED, SCRIPT_TLS_MODULE_IN_SLOT, SCRIPT_TLS_NONE,
    SCRIPT_TLS_OFFSET_IN_SLOT, Tls,
};
use super::reading::Stop;
use crate::memory::{TargetMemory, is_id_of_thread};

/// Where a thread's control block points to its vector of modules.
const MODULES_IN_TLS: u64 = if cfg!(target_arch = "aarch64") { 0 } else { 8 };
const GLIBC_MODULE_BYTES: i32 = 16;
const MUSL_MODULE_BYTES: i32 = 8;

impl Tls {
    /// That of `file`, with link-time addresses.
    pub(crate) fn of(file: &Elf, exports: &Dynamic<'_>) -> Option<Self> {
        let (block, bytes) = ThreadLocalBlock::of(file, exports)?;
        let (way, slot, offset) = match block {
            ThreadLocalBlock::Fixed(offset) => (SCRIPT_TLS_FIXED, 0, offset.try_into().ok()?),
            ThreadLocalBlock::OffsetInSlot { slot, variable } => {
                let offset = i32::try_from(variable).ok()?;
                (SCRIPT_TLS_OFFSET_IN_SLOT, slot, -offset)
            }
            ThreadLocalBlock::ModuleInSlot(slot) if exports.needs_glibc() => {
                (SCRIPT_TLS_MODULE_IN_SLOT, slot, GLIBC_MODULE_BYTES)
            }
            ThreadLocalBlock::ModuleInSlot(slot) => {
                (SCRIPT_TLS_MODULE_IN_SLOT, slot, MUSL_MODULE_BYTES)
            }
        };
        Some(Self {
            slot,
            offset,
            way,
            words: (bytes / 8).clamp(1, SCRIPT_MAX_TLS_WORDS) as u16,
        })
    }

    /// The same in a process that has loaded the file with `bias`.
    pub(crate) fn relocated(self, bias: u64) -> Self {
        let slot = self.slot.wrapping_add(bias);
        Self { slot, ..self }
    }

    pub(crate) fn is_used(&self) -> bool {
        self.way != SCRIPT_TLS_NONE
    }
}

pub(crate) struct StoppedThread<'a> {
    pub(crate) memory: &'a dyn TargetMemory,
    /// The register that points to its thread-local storage, or 0 if that is not known.
    pub(crate) thread_pointer: u64,
}

impl StoppedThread<'_> {
    /// The field at `offset` in the structure at `base`.
    pub(crate) fn number<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Result<T, Stop> {
        let address = base.wrapping_add(offset.into());
        self.memory.get(address).ok_or(Stop::Broken)
    }

    /// The same for a pointer. `None` if it is null, or cannot be read.
    pub(crate) fn pointer(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.memory.pointer(base.wrapping_add(offset.into()))
    }

    /// Whether `id` is what `pthread_self` gives it.
    pub(crate) fn has_id(&self, id: u64) -> bool {
        is_id_of_thread(id, self.thread_pointer)
    }

    /// Where its variables start. Twin of `script_variables` in `bpf/runtimes/script/script.h`.
    pub(crate) fn variables(&self, tls: &Tls) -> Option<u64> {
        let near = self.thread_pointer.wrapping_add_signed(tls.offset.into());
        match tls.way {
            SCRIPT_TLS_FIXED => Some(near),
            SCRIPT_TLS_OFFSET_IN_SLOT => Some(near.wrapping_add(self.memory.get(tls.slot)?)),
            SCRIPT_TLS_MODULE_IN_SLOT => {
                let modules = self.pointer(self.thread_pointer, MODULES_IN_TLS)?;
                let index: u64 = self.memory.get(tls.slot)?;
                self.pointer(modules, index.wrapping_mul(tls.offset as u64))
            }
            _ => None,
        }
    }

    /// The first of those for which `is_wanted` holds.
    pub(crate) fn find_variable(&self, tls: &Tls, is_wanted: impl Fn(u64) -> bool) -> Option<u64> {
        let start = self.variables(tls)?;
        (0..u64::from(tls.words))
            .filter_map(|index| self.pointer(start, 8 * index))
            .find(|&value| is_wanted(value))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use unspool_linux::process_memory::ProcessMemory;

    use super::*;

    const VARIABLES: &str = "extern char __ehdr_start[];
        static __thread _Alignas(32) long variables[3] = {1, 2, 3};
        void describe(long *to) {
          to[0] = (long)__ehdr_start; to[1] = (long)__builtin_thread_pointer(); to[2] = (long)variables;
        }";
    const MAIN: &str = "#include <stdio.h>
        void describe(long *to);
        int main(void) {
          long facts[3]; describe(facts);
          printf(\"%ld %ld %ld\\n\", facts[0], facts[1], facts[2]); fflush(stdout); getchar();
        }";

    #[test]
    fn a_files_variables_are_found_however_it_was_built() {
        let library = |compiler: &str, flags: &str| {
            format!(
                "{compiler} -shared -fPIC {flags} variables.c -o file && {compiler} main.c ./file -o app"
            )
        };
        for build in [
            "cc -pie -fPIE main.c variables.c -o app && cp app file".into(),
            library("cc", ""),
            library("cc", "-ftls-model=initial-exec"),
            library("cc", "-mtls-dialect=gnu2"),
            library("musl-gcc", ""),
        ] {
            let scratch = tempfile::tempdir().unwrap();
            std::fs::write(scratch.path().join("variables.c"), VARIABLES).unwrap();
            std::fs::write(scratch.path().join("main.c"), MAIN).unwrap();
            let mut child = Command::new("sh")
                .args(["-c", &format!("{build} && exec ./app")])
                .current_dir(&scratch)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut line = String::new();
            let mut output = BufReader::new(child.stdout.take().unwrap());
            output.read_line(&mut line).unwrap();
            let facts = Vec::from_iter(line.split_whitespace().map(|word| word.parse().unwrap()));
            let [bias, thread_pointer, variables] = facts[..] else {
                panic!("{build}: {line}");
            };

            let file = Elf::open(&scratch.path().join("file")).unwrap();
            let tls = Tls::of(&file, &Dynamic::read(&file).unwrap()).expect(&build);
            let thread = StoppedThread {
                memory: &ProcessMemory::open(child.id()).unwrap(),
                thread_pointer,
            };
            assert_eq!(
                thread.variables(&tls.relocated(bias)),
                Some(variables),
                "{build}"
            );
            assert_eq!(
                thread.find_variable(&tls.relocated(bias), |value| value > 2),
                Some(3)
            );
            child.wait().unwrap();
        }
    }
}
