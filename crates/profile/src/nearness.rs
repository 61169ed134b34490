//! How near a function is to what the user wrote. A wait, and a line's own cost, go to the innermost of the nearest
//! functions in a stack, since nobody can act on a line of `strlen` or on a wait in `futex_wait`.

use crate::{Line, Mapping};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Nearness {
    /// The kernel, the C library, and the standard libraries of compiled languages.
    System,
    Native,
    /// The standard library of Python, Java or Node, and their stubs.
    RuntimeLibrary,
    Runtime,
}

impl Nearness {
    pub(crate) fn of(mapping: &Mapping, line: Option<&Line>) -> Self {
        let (function, file) = line.map_or(("", ""), |line| (&line.function, line.file.as_deref().unwrap_or_default()));
        let starts = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        let is_library = match mapping.path.as_str() {
            Mapping::PYTHON => {
                file.starts_with("<frozen ") || file.contains("/lib/python3") && !file.contains("-packages/")
            }
            Mapping::JAVASCRIPT => file.starts_with("node:"),
            Mapping::JIT if file.is_empty() && !function.contains('.') => return Self::System,
            Mapping::JIT | Mapping::JAVA_BYTECODE => starts(function, &["java.", "javax.", "jdk.", "sun."]),
            path => {
                let files = [
                    Mapping::KERNEL,
                    "[vdso]",
                    "libc.so",
                    "libc-",
                    "libm.so",
                    "libpthread",
                    "libstdc++",
                    "libgcc_s",
                    "ld-linux",
                    "ld-musl",
                ];
                let is_system = starts(path.rsplit('/').next().unwrap_or_default(), &files)
                    || starts(file, &["/rustc/", "/rust/deps/", "library/std/", "library/core/", "library/alloc/"])
                    || file.contains("/include/c++/")
                    || file.contains("/rustlib/src/")
                    || starts(function, &["runtime.", "syscall.", "internal/"]) && file.ends_with(".go")
                    || function.starts_with("runtime.") && file.ends_with(".s");
                return if is_system { Self::System } else { Self::Native };
            }
        };
        if is_library { Self::RuntimeLibrary } else { Self::Runtime }
    }
}
