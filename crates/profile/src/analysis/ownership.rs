//! Which function of a stack is the user's own code.
//!
//! A wait, an allocation, and a line's self cost, go to that function, since nobody can act on a line of `strlen`
//! or on a wait in `futex_wait`. The rules for native code are here, and those for each managed
//! language are in its description, in `model/language.rs`.

use std::cmp::Reverse;

use crate::model::language::{Author, is_under, starts_with_any};
use crate::{Frame, Language, Line, Profile, Sample};

/// How surely a function is the user's own, from least to most.
///
/// An interpreter's own C looks like any native program, so all the code that it runs ranks higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ownership {
    Kernel,
    /// The C library, and the standard libraries of compiled languages.
    System,
    /// An installed library, a crate or a Go module.
    NativeDependency,
    NativeUser,
    /// The standard library of a language such as Python.
    ManagedStandardLibrary,
    /// What a tool such as pip or npm has installed.
    ManagedDependency,
    ManagedUser,
}

/// Whether a sample's leaf says little, as with a wait, an allocation or an event in the kernel.
pub(crate) fn is_charged_to_own_code(profile: &Profile, sample: &Sample) -> bool {
    let measure = profile.measure();
    profile.is_waiting(sample) || measure.is_of_heap() || measure.is_of_kernel_event()
}

/// The step whose function has a sample as its self cost: the leaf, or the user's own code.
/// `steps` are the sample's stack, leaf first.
pub(crate) fn charged<T>(
    profile: &Profile,
    sample: &Sample,
    mut steps: impl Iterator<Item = T>,
    ownership: impl Fn(&T) -> Ownership,
) -> Option<T> {
    if is_charged_to_own_code(profile, sample) {
        innermost_own(steps, ownership)
    } else {
        steps.next()
    }
}

/// The innermost of the steps that are most surely the user's own. `steps` are leaf first.
pub(super) fn innermost_own<T>(
    steps: impl Iterator<Item = T>,
    ownership: impl Fn(&T) -> Ownership,
) -> Option<T> {
    // Among equals, `min_by_key` gives the first, whereas `max_by_key` would give the last.
    steps.min_by_key(|step| Reverse(ownership(step)))
}

impl Ownership {
    /// That of one of a frame's lines, or of a frame that has none.
    pub(crate) fn of(profile: &Profile, frame: &Frame, line: Option<&Line>) -> Self {
        let function = line.map_or("", |line| &line.function);
        let file = line.and_then(|line| line.file.as_deref()).unwrap_or("");
        if frame.code.is_kernel() {
            return Self::Kernel;
        }
        if !frame.code.is_managed() {
            return of_native_code(&profile.mapping(frame.mapping).path, function, file);
        }
        let author_of = frame.code.language.description().author;
        match author_of(function, file) {
            Author::RuntimeStub => Self::System,
            Author::StandardLibrary => Self::ManagedStandardLibrary,
            Author::Dependency => Self::ManagedDependency,
            Author::User => Self::ManagedUser,
        }
    }
}

/// `binary` is the path of the executable or library. `file` is the source, or empty.
fn of_native_code(binary: &str, function: &str, file: &str) -> Ownership {
    let binary_name = binary.rsplit('/').next().unwrap_or_default();
    if starts_with_any(binary_name, &SYSTEM_LIBRARIES) {
        return Ownership::System;
    }
    let by_function = if file.is_empty() {
        by_name(function)
    } else {
        by_source(function, file)
    };
    let is_shared = binary_name.contains(".so") || binary_name.ends_with(".node");
    // In any other `lib` folder, a library with debug information is likely the user's own build.
    let is_stripped_in_lib_folder = file.is_empty() && is_under(binary, &["/lib/", "/lib64/"]);
    if is_shared && (is_installed(binary) || is_stripped_in_lib_folder) {
        by_function.min(Ownership::NativeDependency)
    } else {
        by_function
    }
}

/// How the names of their files start.
const SYSTEM_LIBRARIES: [&str; 11] = [
    "[vdso]",
    "libc.so",
    "libc-2",
    "libm.so",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
    "ld-linux",
    "ld-musl",
];

const SYSTEM_LIBRARY_FOLDERS: [&str; 5] = [
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/nix/store/",
];

/// Whether the system's package manager, or a language's, has put a file there.
fn is_installed(path: &str) -> bool {
    let is_in_package =
        |language: &Language| is_under(path, language.description().package_folders);
    starts_with_any(path, &SYSTEM_LIBRARY_FOLDERS) || Language::ALL.iter().any(is_in_package)
}

/// How rustc starts the paths of its standard library's sources.
const RUST_LIBRARY_PREFIXES: [&str; 5] = [
    "/rustc/",
    "/rust/deps/",
    "library/std/",
    "library/core/",
    "library/alloc/",
];

const SYSTEM_SOURCE_FOLDERS: [&str; 6] = [
    "/rustlib/src/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysdeps/",
    "/runtime/cgo/",
];

const DEPENDENCY_SOURCE_FOLDERS: [&str; 8] = [
    // Cargo's, wherever `CARGO_HOME` is.
    "/registry/src/",
    "/cargo/registry/",
    "/git/checkouts/",
    // Go's.
    "/pkg/mod/",
    "/usr/share/gocode/",
    // Copies that either of them has made.
    "/vendor/",
    // The headers of C and C++ libraries.
    "/usr/include/",
    "/usr/local/include/",
];

fn by_source(function: &str, file: &str) -> Ownership {
    let is_go = file.ends_with(".go") || file.ends_with(".s");
    let is_generated_by_go = file == "<autogenerated>" || file.ends_with("_cgo_gotypes.go");
    if starts_with_any(file, &RUST_LIBRARY_PREFIXES)
        || is_under(file, &SYSTEM_SOURCE_FOLDERS)
        || is_generated_by_go
        || (is_go && is_go_standard_library(function, file))
    {
        Ownership::System
    } else if is_under(file, &DEPENDENCY_SOURCE_FOLDERS) || (is_go && has_module_version(file)) {
        Ownership::NativeDependency
    } else {
        Ownership::NativeUser
    }
}

/// With `-trimpath`, a dependency's file is `example.com/module@v1.2.3/file.go`. The main module
/// has no version.
fn has_module_version(file: &str) -> bool {
    file.split("@v")
        .skip(1)
        .any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

/// The folders of `GOROOT/src`.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database \
    debug embed encoding errors expvar flag fmt go hash html image index internal io iter log maps \
    math mime net os path plugin reflect regexp runtime simd slices sort strconv strings structs \
    sync syscall testing text time unicode unique uuid vendor weak";

/// The file is `GOROOT/src/sort/sort.go`, where `GOROOT` can be anything, or with `-trimpath` just
/// `sort/sort.go`.
fn is_go_standard_library(function: &str, file: &str) -> bool {
    if file.split("/go/src/").skip(1).any(is_in_go_package_folder) {
        return true;
    }
    // The user may have a folder `src/net` too, so the function's name must also be of the standard
    // library. Some of the runtime's assembly has names with no package.
    let has_standard_name = starts_with_go_package(function) || !function.contains('.');
    has_standard_name && file.split("/src/").any(is_in_go_package_folder)
}

/// Whether a relative path, or a function's name, starts with one of [`GO_PACKAGES`].
fn starts_with_go_package(text: &str) -> bool {
    let first = text.split(['/', '.']).next().unwrap_or_default();
    GO_PACKAGES.split(' ').any(|package| package == first)
}

/// A first folder with a dot, such as `go.example.com`, is a module's.
fn is_in_go_package_folder(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(folder, _)| !folder.contains('.') && starts_with_go_package(folder))
}

const SYSTEM_NAME_PREFIXES: [&str; 10] = [
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "__",
    "_IO_",
    "_int_",
    "_dl_",
    "_cgo_",
    "x_cgo_",
];

const C_LIBRARY_FUNCTIONS: &str = "_start start_thread clone clone3 malloc calloc realloc free \
    cfree memcpy memmove memset memcmp strlen strcmp read write open close poll select epoll_wait \
    nanosleep clock_nanosleep sleep usleep syscall printf fprintf snprintf qsort qsort_r \
    crosscall1 threadentry";

/// For code with no debug information, such as a C library that was linked statically.
fn by_name(function: &str) -> Ownership {
    if starts_with_any(function.trim_start_matches('<'), &SYSTEM_NAME_PREFIXES)
        || function.starts_with("pthread_")
        || function.ends_with("@plt")
        || C_LIBRARY_FUNCTIONS.split(' ').any(|name| name == function)
    {
        Ownership::System
    } else if function == "main" {
        // rustc makes a `main` that only calls the program's, and it must not take the cost of the
        // crates below it. A C program's real `main` is outermost, so it loses little by this.
        Ownership::NativeDependency
    } else {
        Ownership::NativeUser
    }
}
