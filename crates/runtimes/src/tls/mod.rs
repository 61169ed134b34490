//! Finds a thread's thread-local variables. Twin of `bpf/runtimes/tls/tls.h`.

mod layout;

use unspool_elf::{Dynamic, Elf, ThreadLocalBlock};

pub(crate) use layout::Tls;
use layout::{
    TLS_DESCRIPTOR_IN_SLOT, TLS_FIXED, TLS_GLIBC_MODULE_BYTES, TLS_LOWEST_ADDRESS, TLS_MAX_WORDS,
    TLS_MODULE_IN_SLOT, TLS_MUSL_MODULE_BYTES, TLS_NONE, TLS_OFFSET_IN_SLOT,
};

use crate::memory::TargetMemory;

/// Where a thread's control block points to its vector of modules.
const MODULES_IN_TLS: u64 = if cfg!(target_arch = "aarch64") { 0 } else { 8 };

impl Tls {
    /// That of `file`, with link-time addresses.
    pub(crate) fn of(file: &Elf, exports: &Dynamic<'_>) -> Option<Self> {
        let (block, bytes) = ThreadLocalBlock::of(file, exports)?;
        let before = |variable: u64| i32::try_from(variable).ok().map(|offset| -offset);
        let (way, slot, offset) = match block {
            ThreadLocalBlock::Fixed(offset) => (TLS_FIXED, 0, offset.try_into().ok()?),
            ThreadLocalBlock::OffsetInSlot { slot, variable } => {
                (TLS_OFFSET_IN_SLOT, slot, before(variable)?)
            }
            ThreadLocalBlock::DescriptorInSlot { slot, variable } => {
                (TLS_DESCRIPTOR_IN_SLOT, slot, before(variable)?)
            }
            ThreadLocalBlock::ModuleInSlot(slot) => (TLS_MODULE_IN_SLOT, slot, 0),
        };
        Some(Self {
            slot,
            offset,
            way,
            module_bytes: if exports.needs_musl() {
                TLS_MUSL_MODULE_BYTES
            } else {
                TLS_GLIBC_MODULE_BYTES
            },
            words: (bytes / 8).clamp(1, TLS_MAX_WORDS) as u16,
        })
    }

    /// The same in a process that has loaded the file with `bias`.
    pub(crate) fn relocated(self, bias: u64) -> Self {
        let slot = self.slot.wrapping_add(bias);
        Self { slot, ..self }
    }

    pub(crate) fn is_used(&self) -> bool {
        self.way != TLS_NONE
    }

    /// Where the variables of the thread with `thread_pointer` start.
    pub(crate) fn variables(&self, memory: &dyn TargetMemory, thread_pointer: u64) -> Option<u64> {
        let near = thread_pointer.wrapping_add_signed(self.offset.into());
        if self.way == TLS_FIXED {
            return Some(near);
        }
        let word = memory.pointer(self.slot)?;
        let index = match self.way {
            TLS_MODULE_IN_SLOT => word,
            TLS_DESCRIPTOR_IN_SLOT if word.cast_signed() >= TLS_LOWEST_ADDRESS => {
                memory.pointer(word)?
            }
            _ => return Some(near.wrapping_add(word)),
        };
        let modules = memory.pointer(thread_pointer.wrapping_add(MODULES_IN_TLS))?;
        let entry_bytes = u64::from(self.module_bytes);
        let length: u64 = match self.module_bytes {
            TLS_GLIBC_MODULE_BYTES => memory.get(modules.wrapping_sub(entry_bytes))?,
            _ => memory.get(modules)?,
        };
        if index > length {
            return None;
        }
        memory.pointer(modules.wrapping_add(index.wrapping_mul(entry_bytes)))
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
            let memory = ProcessMemory::open(child.id()).unwrap();
            let found = tls.relocated(bias).variables(&memory, thread_pointer);
            assert_eq!(found, Some(variables), "{build}");
            child.wait().unwrap();
        }
    }
}
