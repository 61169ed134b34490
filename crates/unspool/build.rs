//! Compiles the library that `--heap` preloads, which the binary carries.

use std::env;
use std::path::Path;

const SOURCES: &str = "../../preload";

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-changed=../../bpf/layout.h");
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo names the architecture");
    let out = env::var_os("OUT_DIR").expect("cargo names a folder");
    let mut sources = Vec::new();
    for entry in Path::new(SOURCES)
        .read_dir()
        .expect("the sources are there")
    {
        let path = entry.expect("the folder can be listed").path();
        if path.extension().is_some_and(|extension| extension == "c") {
            sources.push(path);
        }
    }
    sources.sort();

    // The flags that suit the binary, such as `-static` or a distribution's hardening, would make the
    // library need a C library. So only the compiler is taken.
    let compiler = cc::Build::new().get_compiler();
    let mut command = std::process::Command::new(compiler.path());
    command.args([
        "-O2",
        "-Wall",
        "-Werror",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-ffreestanding",
        "-s",
    ]);
    command.args([
        "-fvisibility=hidden",
        "-fno-stack-protector",
        "-fasynchronous-unwind-tables",
    ]);
    command.args([
        "-Wl,-z,now,-z,relro,--eh-frame-hdr",
        &format!("-DARCH_{arch}"),
    ]);
    if arch == "aarch64" {
        command.arg("-mno-outline-atomics");
    } else {
        // Without this mark, glibc would turn the program's shadow stack off.
        command.arg("-fcf-protection=return");
    }
    command
        .args(sources)
        .arg("-o")
        .arg(Path::new(&out).join("preload.so"));
    let status = command.status().expect("a C compiler is installed");
    assert!(status.success(), "{command:?} failed");
}
