//! `cargo unspool`, on a project that asks for no debug information.

use crate::harness::Scratch;

const PROJECT: &str = r#"mkdir src examples tests benches
    printf '%s\n' '[package]' 'name = "slow"' 'edition = "2021"' \
        '[profile.release]' 'strip = true' \
        '[[bench]]' 'name = "timed"' 'harness = false' >Cargo.toml
    echo '#[inline(always)]
        fn guilty() { for i in 0..100_000_000u64 { std::hint::black_box(i); } }
        #[inline(never)]
        pub fn work() { guilty() }' >src/lib.rs
    echo 'fn main() { slow::work(); println!("{:?}", std::env::args().nth(1)) }' |
        tee src/main.rs examples/shown.rs >benches/timed.rs
    echo '#[test] fn works() { slow::work() }' >tests/checked.rs"#;

#[test]
fn each_kind_of_target_is_profiled_with_its_inlined_frames() {
    let scratch = Scratch::new(PROJECT);
    for (flags, thread, printed) in [
        ("-- word", "slow", "\"word\""),
        ("--example shown", "shown", "None"),
        ("--test checked", "works", "1 passed"),
        ("--bench timed", "timed", "--bench"),
    ] {
        let outcome = scratch.run(&format!(
            "cd src; env -u CARGO_TARGET_DIR cargo unspool -o ../out.folded {flags}"
        ));
        assert!(outcome.stdout.contains(printed), "{outcome:?}");
        let folded = scratch.read("out.folded");
        let is_guilty =
            |line: &str| line.starts_with(thread) && line.contains(";slow::work;slow::guilty_[i]");
        assert!(folded.lines().any(is_guilty), "{flags}: {folded}");
    }
    let flags = "--sudo --with-source -o out.html -- word";
    scratch.run(&format!(
        "env -u CARGO_TARGET_DIR cargo unspool {flags}; grep -q 'slow word' out.html"
    ));
    assert!(!scratch.path("target/release").exists());
}
