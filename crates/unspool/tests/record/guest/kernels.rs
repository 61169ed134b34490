//! Boots each kernel that unspool supports, and runs the cases and checks in it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::cases::cases;
use super::checks::{self, CHECKS};
use super::machine::{Architecture, Guest};
use crate::harness::{BURN_SECONDS, Scratch};
use crate::runtimes::perl::PERL;
use crate::runtimes::php::PHP;
use crate::runtimes::ruby::RUBY;

const OLDEST: Guest = Guest::x86_64("bullseye", "cloud-amd64");

/// Those of one architecture are together, so that their programs are built once.
const GUESTS: [Guest; 9] = [
    OLDEST,
    Guest::x86_64("bookworm", "cloud-amd64"),
    Guest::x86_64("trixie", "cloud-amd64"),
    Guest::x86_64("trixie-backports", "cloud-amd64"),
    Guest::aarch64("bullseye", "cloud-arm64"),
    Guest::aarch64("bookworm", "cloud-arm64"),
    Guest::aarch64("trixie", "cloud-arm64"),
    Guest::aarch64("trixie-backports", "cloud-arm64"),
    Guest::aarch64("trixie", "arm64-16k"),
];

/// Builds the folder `job`, which each guest of one architecture gets a copy of. Beside the
/// programs it has two scripts: `cases` runs them all, and `cross_checked` those for both walkers.
fn prepare(architecture: Architecture, profiler: &str) -> Scratch {
    let mut script = format!(
        "ARCH={architecture}; mkdir job; cd job; . $SRC/guest/build.sh; build_tools
        $ARCH-linux-gnu-strip {profiler} -o unspool\n"
    );
    for case in cases(architecture) {
        let command = format!("./{} {}", case.name, case.arguments);
        let seconds = 2.0 * BURN_SECONDS * f64::from(case.burn_factor);
        script += &format!("OUT={}; {}\n", case.name, case.build);
        script += &format!("echo BURN_SECONDS={seconds} {command} >>cases\n");
        if case.is_cross_checked {
            script += &format!("echo {command} >>cross_checked\n");
        }
    }
    if architecture == Architecture::Aarch64 {
        script += "build_single_steps";
    }
    Scratch::new(&script)
}

/// Counts checks that pass and fail, since a guest takes too long to stop at the first failure.
#[derive(Default)]
struct Score {
    passed: usize,
    failed: usize,
}

impl Score {
    /// A check that fails prints its own message and place.
    fn judge(&mut self, check: impl FnOnce()) {
        match catch_unwind(AssertUnwindSafe(check)) {
            Ok(()) => self.passed += 1,
            Err(_) => self.failed += 1,
        }
    }
}

/// Boots a guest, prints how it did, and gives the number of checks that failed.
fn failures_in(scratch: &Scratch, guest: Guest) -> usize {
    let out = guest.run(scratch, "run.sh");
    let title = format!("{} {}", out.text("release").trim(), guest.architecture);
    println!("{title}:");

    let mut score = Score::default();
    for case in cases(guest.architecture) {
        score.judge(|| checks::a_case_has_its_true_stacks(&out, &case));
    }
    for check in CHECKS {
        score.judge(|| check(&out));
    }
    if scratch.path("job/oracles").exists() {
        score.judge(|| checks::single_steps_agree_with_the_tables(&out));
        // They take minutes, and one kernel is enough.
        scratch.run("rm -r job/oracles job/c job/go");
    }
    println!("{title}: {} passed, {} failed", score.passed, score.failed);
    score.failed
}

#[test]
fn the_oldest_kernel_passes_everything() {
    let scratch = prepare(OLDEST.architecture, "$(command -v unspool)");
    assert_eq!(failures_in(&scratch, OLDEST), 0);
}

/// Whether each of `words` is the guest's suite, architecture or flavour.
fn is_described_by(guest: &Guest, words: &str) -> bool {
    let architecture = guest.architecture.to_string();
    let own = [guest.suite, &architecture, guest.flavour];
    words.split_whitespace().all(|word| own.contains(&word))
}

/// The variable `GUESTS` narrows this to those that its words describe.
#[test]
#[ignore = "boots nine guests"]
fn every_kernel_passes_everything() {
    let words = std::env::var("GUESTS").unwrap_or_default();
    let mut wanted = GUESTS.to_vec();
    wanted.retain(|guest| is_described_by(guest, &words));
    assert!(!wanted.is_empty(), "no guest is {words}");

    let mut failures = 0;
    for alike in wanted.chunk_by(|a, b| a.architecture == b.architecture) {
        let profiler = "$SCRIPTS/../target/dist/unspool-*-$ARCH";
        let scratch = prepare(alike[0].architecture, profiler);
        for &guest in alike {
            failures += failures_in(&scratch, guest);
        }
    }
    assert_eq!(failures, 0);
}

#[test]
#[ignore = "boots a guest"]
fn every_kernel_of_arm64_reads_ruby_php_and_perl() {
    let scratch = Scratch::new(
        "ARCH=aarch64; mkdir job; cd job; . $SRC/guest/build.sh
        $ARCH-linux-gnu-strip $SCRIPTS/../target/dist/unspool-*-$ARCH -o unspool
        interpreters_build",
    );
    let out = Guest::aarch64("bookworm", "cloud-arm64").run(&scratch, "scripts.sh");
    let mut score = Score::default();
    for (name, script) in [
        ("ruby", RUBY),
        ("yjit", RUBY),
        ("php", PHP),
        ("php_jit", PHP),
        ("perl", PERL),
    ] {
        let printed = out.text(&format!("{name}.txt"));
        score.judge(|| script.assert_agrees(&out.recording(name), &printed));
    }
    assert_eq!(score.failed, 0);
}

/// Debian's real-time 5.10 never got the fix for CVE-2024-50138, and its 6.1 did.
#[test]
#[ignore = "boots two guests"]
fn every_kernel_with_preempt_rt_gets_a_walker_that_is_safe_on_it() {
    let scratch = Scratch::new(
        "mkdir job; $CC $SRC/chain.c -o job/chain; strip $(command -v unspool) -o job/unspool",
    );

    let unfixed = Guest::x86_64("bullseye", "rt-amd64").run(&scratch, "real_time.sh");
    checks::assert_chain(&unfixed, "rt", "chain");
    assert_eq!(unfixed.recording("rt").stat("walked_in_kernel"), 0);
    unfixed.assert_has("rt.log", "CVE-2024-50138");

    let fixed = Guest::x86_64("bookworm", "rt-amd64").run(&scratch, "real_time.sh");
    checks::assert_chain(&fixed, "rt", "chain");
    let recording = fixed.recording("rt");
    assert!(recording.stat("walked_in_kernel") > 0, "{recording}");
}
