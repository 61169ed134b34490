//! The walker needs neither `std` nor an allocator.
//!
//! `#![no_std]` alone does not prove that, since a dependency or an `extern crate` can bring either
//! back. So a program that has its own panic handler and no allocator is built on the crate. rustc
//! refuses that if anything in it links `std` or `alloc`. It is built apart from the workspace,
//! whose other members turn on the `std` feature of `unspool-elf`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

/// Builds and runs `fixtures/bare.rs`. Each of its `features` links the crate of that name.
fn run_bare_program(features: &str) -> Output {
    let walker = env!("CARGO_MANIFEST_DIR");
    // Without LTO, the prebuilt `core` refers to the unwinder of `std`.
    let manifest = format!(
        r#"
        [workspace]

        [package]
        name = "bare"
        edition = "2024"

        [[bin]]
        name = "bare"
        path = "{walker}/tests/fixtures/bare.rs"

        [features]
        alloc = []
        std = []

        [dependencies]
        unspool-elf = {{ path = "{walker}/../elf", default-features = false }}
        unspool-unwind = {{ path = "{walker}" }}

        [profile.release]
        panic = "abort"
        lto = true
        "#
    );
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bare-{features}"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    Command::new(env!("CARGO"))
        .args(["run", "--release", "--offline", "--target-dir=target"])
        .arg(format!("--features={features}"))
        .current_dir(folder)
        .output()
        .unwrap()
}

#[test]
fn a_program_without_std_or_an_allocator_walks_stacks_of_both_architectures() {
    let output = run_bare_program("");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}\n{errors}", output.status);
}

#[test]
fn that_program_is_refused_if_it_links_alloc_or_std() {
    for (feature, complaint) in [
        ("alloc", "no global memory allocator"),
        ("std", "duplicate lang item"),
    ] {
        let output = run_bare_program(feature);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && errors.contains(complaint),
            "{errors}"
        );
    }
}
