//! The Rust library as a project elsewhere gets it.

use crate::harness::{Scratch, assert_in_order};

/// The library, and the crates that it needs.
const CRATES: [&str; 6] = [
    "elf",
    "unwind",
    "unwind-build",
    "http",
    "symbols",
    "backtrace",
];

#[test]
#[ignore = "runs under make test-library"]
fn packaged_crates_build_and_so_does_a_project_that_depends_on_the_repository() {
    let scratch =
        Scratch::new("git -c safe.directory='*' clone -q $SCRIPTS/.. unspool; cargo new -q app");
    let build = |script: &str| {
        let job = scratch
            .start(script)
            .allow(std::time::Duration::from_secs(1200));
        job.finish().expect_status(0).stdout
    };
    let packages = CRATES.map(|name| format!("-p unspool-{name}")).join(" ");
    build(&format!("cd unspool; cargo package -q --locked {packages}"));

    let named = build(
        "cp unspool/crates/backtrace/examples/errors.rs app/src/main.rs; url=file://$PWD/unspool; cd app
        cargo add -q --git $url unspool-backtrace; cargo run -q x",
    );
    assert_in_order(
        &named,
        &["#0  app::parse at ", "src/main.rs:25", "app::main"],
    );
    let tree = build("cd app; cargo tree -q");
    for unwanted in ["unspool-linux", "unspool-sampler", "unspool-http", "tokio"] {
        assert!(!tree.contains(unwanted), "{tree}");
    }
    let unnamed = build(
        "cd app; cargo add -q unspool-backtrace --no-default-features; cargo run -q x >trace
        grep -q '^#0 .*/app+0x' trace; unspool symbolize trace",
    );
    assert_in_order(
        &unnamed,
        &["#0  app::parse at ", "src/main.rs:25", "app::main"],
    );
}
