//! How near a function is to what the user wrote. A wait, and a line's own cost, go to the
//! innermost of the nearest functions in a stack, since nobody can act on a line of `strlen` or on
//! a wait in `futex_wait`.

use std::cmp::Reverse;

use crate::{Line, Mapping, Sample};

/// From far to near. An interpreter's own C looks like any native program, so all that it runs is
/// nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Nearness {
    Kernel,
    /// The C library, and the standard libraries of compiled languages.
    System,
    /// An installed library, a crate or a Go module.
    Dependency,
    Native,
    /// The standard library of Python, Java or Node.
    RuntimeLibrary,
    /// What pip or npm has installed.
    RuntimeDependency,
    Runtime,
}

/// The step of a stack, given leaf first, whose function has a sample as its self cost.
pub(crate) fn charged<T>(
    sample: &Sample,
    mut steps: impl Iterator<Item = T>,
    nearness: impl Fn(&T) -> Nearness,
) -> Option<T> {
    if sample.is_waiting {
        nearest(steps, nearness)
    } else {
        steps.next()
    }
}

/// The innermost of the nearest steps of a stack, given leaf first.
pub(crate) fn nearest<T>(
    steps: impl Iterator<Item = T>,
    nearness: impl Fn(&T) -> Nearness,
) -> Option<T> {
    steps.min_by_key(|step| Reverse(nearness(step)))
}

impl Nearness {
    pub(crate) fn of(mapping: &Mapping, line: Option<&Line>) -> Self {
        let function = line.map_or("", |line| &line.function);
        let file = line
            .and_then(|line| line.file.as_deref())
            .unwrap_or_default();
        match mapping.path.as_str() {
            Mapping::KERNEL => Self::Kernel,
            Mapping::PYTHON => python(function, file),
            Mapping::JAVASCRIPT => javascript(file),
            // A stub of the runtime's, which has neither a source nor a class.
            Mapping::JIT if file.is_empty() && !function.contains('.') => Self::System,
            Mapping::JIT | Mapping::JAVA_BYTECODE => java(function),
            path if is_system_library(path) => Self::System,
            path if file.is_empty() => {
                without_source(function).min(library(path, &["/lib/", "/lib64/"]))
            }
            path => with_source(function, file).min(library(path, &[])),
        }
    }
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether a path goes through one of `folders`, each written between slashes. A relative path may
/// start with it.
fn is_under(path: &str, folders: &[&str]) -> bool {
    folders
        .iter()
        .any(|folder| path.contains(folder) || path.starts_with(&folder[1..]))
}

const PYTHON_PACKAGES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const NODE_PACKAGES: [&str; 2] = ["/node_modules/", "/usr/share/nodejs/"];

fn python(function: &str, file: &str) -> Nearness {
    // pip makes a script such as `venv/bin/black`, which does nothing but call the package.
    let is_launcher = function == "<module>"
        && file
            .rsplit_once('/')
            .is_some_and(|(folder, name)| folder.ends_with("bin") && !name.ends_with(".py"));
    if is_launcher || is_under(file, &PYTHON_PACKAGES) {
        Nearness::RuntimeDependency
    } else if file.starts_with("<frozen ") || is_under(file, &["/lib/python3", "/lib64/python3"]) {
        Nearness::RuntimeLibrary
    } else {
        Nearness::Runtime
    }
}

fn javascript(file: &str) -> Nearness {
    if file.starts_with("node:") {
        Nearness::RuntimeLibrary
    } else if is_under(file, &NODE_PACKAGES) {
        Nearness::RuntimeDependency
    } else {
        Nearness::Runtime
    }
}

fn java(function: &str) -> Nearness {
    let is_standard = starts_with_any(
        function,
        &[
            "java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala.",
        ],
    );
    if is_standard {
        Nearness::RuntimeLibrary
    } else {
        Nearness::Runtime
    }
}

fn is_system_library(path: &str) -> bool {
    let names = [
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
    starts_with_any(path.rsplit('/').next().unwrap_or_default(), &names)
}

/// A shared library is a dependency if a package manager has installed it, or if it is under one of
/// `other_folders`.
fn library(path: &str, other_folders: &[&str]) -> Nearness {
    let is_shared = path
        .rsplit('/')
        .next()
        .is_some_and(|name| name.contains(".so") || name.ends_with(".node"));
    let is_installed = starts_with_any(
        path,
        &[
            "/lib/",
            "/lib64/",
            "/usr/lib/",
            "/usr/lib64/",
            "/nix/store/",
        ],
    ) || is_under(path, &PYTHON_PACKAGES)
        || is_under(path, &NODE_PACKAGES)
        || is_under(path, other_folders);
    if is_shared && is_installed {
        Nearness::Dependency
    } else {
        Nearness::Native
    }
}

fn with_source(function: &str, file: &str) -> Nearness {
    let is_go = file.ends_with(".go") || file.ends_with(".s");
    let is_system = starts_with_any(
        file,
        &[
            "/rustc/",
            "/rust/deps/",
            "library/std/",
            "library/core/",
            "library/alloc/",
        ],
    ) || is_under(
        file,
        &[
            "/rustlib/src/",
            "/include/c++/",
            "/lib/gcc/",
            "/lib/clang/",
            "/sysdeps/",
            "/runtime/cgo/",
        ],
    ) || file == "<autogenerated>"
        || file.ends_with("_cgo_gotypes.go")
        || is_go && is_go_standard_library(function, file);
    let dependencies = [
        // Cargo's, wherever `CARGO_HOME` is.
        "/registry/src/",
        "/cargo/registry/",
        "/git/checkouts/",
        // Go's.
        "/pkg/mod/",
        "/usr/share/gocode/",
        // Copies that either of them has made.
        "/vendor/",
        "/usr/include/",
        "/usr/local/include/",
    ];
    if is_system {
        Nearness::System
    } else if is_under(file, &dependencies) || is_go && has_module_version(file) {
        Nearness::Dependency
    } else {
        Nearness::Native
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
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding \
    errors expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect \
    regexp runtime simd slices sort strconv strings structs sync syscall testing text time unicode unique uuid vendor weak";

/// The file is `GOROOT/src/sort/sort.go`, where `GOROOT` can be anything, or with `-trimpath` just
/// `sort/sort.go`.
fn is_go_standard_library(function: &str, file: &str) -> bool {
    let starts_in_package = |path: &str| {
        let first = path.split(['/', '.']).next().unwrap_or_default();
        GO_PACKAGES.split(' ').any(|package| package == first)
    };
    let is_in_package_folder = |path: &str| {
        path.split_once('/')
            .is_some_and(|(folder, _)| !folder.contains('.') && starts_in_package(folder))
    };
    if file.split("/go/src/").skip(1).any(is_in_package_folder) {
        return true;
    }
    // The user may have a folder `src/net` too, so the function must agree. Some of the runtime's
    // assembly has no package.
    let has_standard_name = starts_in_package(function) || !function.contains('.');
    has_standard_name && file.split("/src/").any(is_in_package_folder)
}

/// For code with no debug information, such as a C library that was linked statically.
fn without_source(function: &str) -> Nearness {
    let standard = [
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
    let c_library = "_start start_thread clone clone3 malloc calloc realloc free cfree memcpy memmove memset memcmp \
        strlen strcmp read write open close poll select epoll_wait nanosleep clock_nanosleep sleep usleep syscall \
        printf fprintf snprintf qsort qsort_r crosscall1 threadentry";
    if starts_with_any(function.trim_start_matches('<'), &standard)
        || function.starts_with("pthread_")
        || function.ends_with("@plt")
        || c_library.split(' ').any(|name| name == function)
    {
        Nearness::System
    } else if function == "main" {
        // rustc makes a `main` that only calls the program's. A real one is outermost, so it loses
        // little by this.
        Nearness::Dependency
    } else {
        Nearness::Native
    }
}
