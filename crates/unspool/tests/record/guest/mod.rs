//! Other kernels and arm64, in QEMU: their verifiers, the whole-machine mode, CPU hotplug and
//! sysctls.

mod cases;
mod installed;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::harness::{BURN_SECONDS, Recording, Scratch};
use cases::{CHAIN, Case, EVERYWHERE, ON_ARM64, TIMER};

/// A Debian suite, an architecture, and the flavour of its kernel.
type Guest = (&'static str, &'static str, &'static str);

const GUESTS: [Guest; 9] = [
    ("bullseye", "x86_64", "cloud-amd64"),
    ("bookworm", "x86_64", "cloud-amd64"),
    ("trixie", "x86_64", "cloud-amd64"),
    ("trixie-backports", "x86_64", "cloud-amd64"),
    ("bullseye", "aarch64", "cloud-arm64"),
    ("bookworm", "aarch64", "cloud-arm64"),
    ("trixie", "aarch64", "cloud-arm64"),
    ("trixie-backports", "aarch64", "cloud-arm64"),
    ("trixie", "aarch64", "arm64-16k"),
];

/// As in `guest.sh`.
const FREQUENCY: f64 = 299.0;

/// Longer than `guest-run` waits, since that prints the console of a guest that hangs.
const GUEST_PATIENCE: Duration = Duration::from_secs(2000);

/// Linux gives up at a million.
const MOST_VERIFIED_INSTRUCTIONS: u64 = 500_000;

const TOOLS: &str = r#"mkdir job; cd job
    CC="$ARCH-linux-gnu-gcc $CFLAGS" CXX="$ARCH-linux-gnu-g++ $CFLAGS"
    go_build() {
        [ -f ../goapp ] || go_to $SRC/go $PWD/../goapp
        cp ../goapp $OUT
    }
    go_to() {
        (cd $1; CGO_ENABLED=1 CC=$ARCH-linux-gnu-gcc GOARCH=$(echo $ARCH | sed 's/x86_/amd/; s/aarch/arm/') \
            ${GO:-go} build -buildvcs=false -o $2)
    }
    python_build() {
        prefix=$($SCRIPTS/toolchains python $1 $ARCH)
        $ARCH-linux-gnu-strip $prefix/bin/python$1 -o $OUT
        mkdir -p lib/python$1/encodings; cp $SRC/runtimes/bare.py .
        for module in __init__ aliases utf_8 latin_1; do cp $prefix/lib/python$1/encodings/$module.py lib/python$1/encodings; done
        for module in codecs io abc; do cp $prefix/lib/python$1/$module.py lib/python$1; done
    }
    $CC $SRC/waits.c -o waits; $CC -DCALLS=500 $SRC/events.c -o events
    $CC $SRC/as_user.c -o as_user"#;

/// The single-step oracle, and what it steps through.
const STEPS: &str = r#"cd $SCRIPTS/..
    oracles=$(scripts/build-static aarch64 test -p unspool-unwind --test oracles --no-run 2>&1 | grep -o 'target/.*/oracles-[0-9a-f]*')
    $ARCH-linux-gnu-strip $oracles -o $OLDPWD/oracles
    fixtures=$PWD/crates/unwind/tests/fixtures; cd $OLDPWD; mkdir c go
    $CC -fstack-clash-protection -mbranch-protection=standard -Wl,-z,lazy $fixtures/frames.c -o c/signed
    $CC -static -O0 -fno-omit-frame-pointer $fixtures/frames.c -o c/plain
    $CC -static -fno-asynchronous-unwind-tables -fno-unwind-tables $fixtures/frames.c -o c/no_cfi
    $CC -static $fixtures/signals.c $fixtures/restorer.S -o c/signals
    $CC -static -pthread $fixtures/tasks.c -o c/tasks
    clang-19 --target=$ARCH-linux-gnu $CFLAGS -static -fno-asynchronous-unwind-tables -funwind-tables $fixtures/frames.c -o c/no_epilogues
    for name in switches callbacks; do go_to $fixtures/go/$name $PWD/go/$name; done"#;

fn cases(arch: &str) -> impl Iterator<Item = &'static Case> {
    EVERYWHERE
        .iter()
        .chain(if arch == "aarch64" { ON_ARM64 } else { &[] })
}

fn quartered<'a>(truth: &[(u64, &'a str)]) -> Vec<(u64, &'a str)> {
    truth
        .iter()
        .map(|&(percent, stack)| (percent / 4, stack))
        .collect()
}

/// Checks that of the threads whose `status` files are in `statuses`, just one has `CAP_SYS_ADMIN`,
/// and that it has nothing else and a seccomp filter more than the others.
fn assert_cap_sys_admin_is_confined(statuses: &str) {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let field = |status: &str, name: &str| {
        let digits = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .expect(name);
        u64::from_str_radix(digits.trim(), 16).unwrap()
    };
    let has_it = |status: &&str| {
        ["CapPrm:", "CapInh:", "CapAmb:"]
            .iter()
            .any(|set| field(status, set) & CAP_SYS_ADMIN != 0)
    };
    let (holders, others): (Vec<&str>, Vec<&str>) =
        statuses.split("Name:").skip(1).partition(has_it);
    assert!(holders.len() == 1 && others.len() >= 3, "{statuses}");
    assert_eq!(field(holders[0], "CapPrm:"), CAP_SYS_ADMIN);
    assert_eq!(
        field(holders[0], "Seccomp_filters:"),
        field(others[0], "Seccomp_filters:") + 1
    );
}

/// Builds the folder `job`, which each guest of one architecture gets a copy of.
fn prepare(arch: &str, profiler: &str) -> Scratch {
    let mut script = format!("ARCH={arch}\n{TOOLS}\n$ARCH-linux-gnu-strip {profiler} -o unspool\n");
    for Case {
        name,
        build,
        arguments,
        is_unusual,
        ..
    } in cases(arch)
    {
        let lists = if *is_unusual {
            "cases unusual"
        } else {
            "cases"
        };
        script += &format!("OUT={name}; {build}; echo ./{name} {arguments} | tee -a {lists}\n");
    }
    Scratch::new(&(script + if arch == "aarch64" { STEPS } else { "" }))
}

/// Boots a guest, and gives its line of the summary and whether all went well.
fn try_guest(scratch: &Scratch, (suite, arch, flavour): Guest) -> (String, bool) {
    let debian_arch = if arch == "aarch64" { "arm64" } else { "amd64" };
    let boot = scratch.start(&format!(
        "rm -rf job/out; kernel=$($SCRIPTS/guest-file {suite} {debian_arch} linux-image-{flavour})
        $SCRIPTS/guest-run {arch} $kernel job $SRC/guest.sh"
    ));
    boot.allow(GUEST_PATIENCE).finish().expect_status(0);
    let log = |name: &str| scratch.read(&format!("job/out/{name}.log"));
    let recording =
        |name: &str| Recording::read(&scratch.path(&format!("job/out/{name}")), log(name));
    let chain_of = |name, thread| {
        recording(name)
            .thread(thread)
            .through("main")
            .assert_stacks(CHAIN)
    };
    let release = scratch.read("job/out/release").trim().to_owned();

    let mut outcomes = Vec::new();
    let mut check = |name: &str, test: &dyn Fn()| {
        outcomes.push(
            catch_unwind(AssertUnwindSafe(test))
                .inspect_err(|_| println!("{release} {arch}: {name} failed"))
                .is_ok(),
        );
    };
    for case in cases(arch) {
        check(case.name, &|| {
            let own = recording("cases").thread(case.name);
            // A starved emulator misses ticks in bursts, which the whole recording has counted as
            // lost.
            let (lost, due) = (own.stat("lost"), (BURN_SECONDS * FREQUENCY) as u64);
            let is_in_a_burst = own.samples() < due / 2 && own.samples() + lost >= due;
            let is_starved = is_in_a_burst || lost > own.stat("samples") / 10;
            own.through(case.focus).assert_stacks(&if is_starved {
                quartered(case.truth)
            } else {
                case.truth.into()
            });
            assert!(own.cut() <= 2 + own.samples() / 50, "{own}");
        });
    }
    check("the kernel walker", &|| {
        let all = recording("cases");
        println!(
            "{release} {arch}: {} instructions verified",
            all.stat("verified_instructions")
        );
        assert!(all.stat("walked_in_kernel") >= all.samples() / 2, "{all}");
        assert!(all.stat("verified_instructions") <= MOST_VERIFIED_INSTRUCTIONS);
    });
    check("both walkers", &|| {
        let checked = recording("checked");
        assert!(
            checked.stat("cross_checked") >= 500 && checked.stat("cross_check_failures") == 0,
            "{checked}"
        );
    });
    check("doctor", &|| {
        assert!(
            !log("doctor").contains("\nno ") && log("doctor").contains("the kernel walker"),
            "{}",
            log("doctor")
        )
    });
    check("-a", &|| {
        chain_of("all", "chain");
        let workers = recording("all").thread("kworker/*");
        assert!(
            workers.samples() > 0 && workers.count("*_[k]") == workers.samples(),
            "{workers}"
        );
    });
    check("waits", &|| {
        let (waits, standing) = (recording("waits"), recording("standing"));
        assert!(
            waits.count("START;main;sleep_long;...") >= 700_000,
            "{waits}"
        );
        assert!(
            standing
                .count("START;main;stands;*pause*")
                .min(standing.count("*{2};stands;*pause*"))
                >= 400_000,
            "{standing}"
        );
    });
    check("uprobe", &|| {
        // Every call is counted, though a starved guest can fill the ring with hand-offs, and so
        // cut some.
        let calls = recording("calls");
        let (often, cut) = (calls.count("START;main;often;probed"), calls.cut());
        assert!(
            calls.samples() == 807 && often <= 500 && often + cut >= 500 && cut < 250,
            "{calls}"
        );
    });
    check("hotplug", &|| {
        ["chain", "again"]
            .into_iter()
            .for_each(|thread| chain_of("hotplug", thread))
    });
    check("the agent", &|| {
        let folded = scratch.read("job/out/agent.folded");
        let has = |text| folded.lines().any(|line| line.contains(text));
        assert!(
            has(";main;outer;middle;inner") && has(";vfs_read_[k]") && has("outer (bare.py)"),
            "{}{folded:.2000}",
            log("agent")
        );
    });
    check("the agent's capabilities", &|| {
        assert_cap_sys_admin_is_confined(&log("threads"))
    });
    check("three capabilities", &|| {
        chain_of("capable", "chain");
        assert!(
            log("capable_calls").contains("a uprobe needs root"),
            "{}",
            log("capable_calls")
        );
    });
    check("remedies", &|| {
        let remedy =
            "perf_event_paranoid is 3; run with sudo or with CAP_PERFMON and CAP_SYS_ADMIN";
        assert!(log("refused").contains(remedy), "{}", log("refused"));
        assert!(
            log("advice").contains("setcap cap_bpf,cap_perfmon,cap_sys_admin=ep /job/unspool"),
            "{}",
            log("advice")
        );
    });
    check("little locked memory", &|| {
        chain_of("locked", "chain");
        assert!(
            recording("locked").stat("walked_in_kernel") > 0 || log("locked").contains("ulimit -l"),
            "{}",
            log("locked")
        );
    });
    check("no privilege", &|| {
        // Events that follow threads cannot count the ticks that a busy host makes the emulator
        // miss.
        for (thread, focus, truth) in [("chain", "main", CHAIN), ("timer", "spinning", TIMER)] {
            recording("unprivileged")
                .thread(thread)
                .through(focus)
                .assert_stacks(&quartered(truth));
        }
        assert!(log("unprivileged").contains("using the user walker"));
    });
    check("kptr_restrict", &|| {
        recording("restricted")
            .through("main")
            .assert_stacks(&[(100, "START;main;reader;...")]);
        let is_warning = |line: &&str| line.starts_with("unspool: ") && line.contains("kallsyms");
        assert_eq!(
            log("restricted").lines().filter(is_warning).count(),
            1,
            "{}",
            log("restricted")
        );
    });
    if scratch.path("job/oracles").exists() {
        check("single steps", &|| {
            println!("{}", log("steps"));
            assert!(log("steps").contains("ok. 2 passed"));
        });
        // They take minutes, and one kernel is enough.
        scratch.run("rm -r job/oracles job/c job/go");
    }
    let failed = outcomes.iter().filter(|passed| !**passed).count();
    (
        format!(
            "{release} {arch}: {} passed, {failed} failed",
            outcomes.len() - failed
        ),
        failed == 0,
    )
}

#[test]
fn the_oldest_kernel_passes_everything() {
    let (summary, passed) = try_guest(&prepare("x86_64", "$(command -v unspool)"), GUESTS[0]);
    assert!(passed, "{summary}");
}

/// Debian's real-time 5.10 never got the fix for CVE-2024-50138, and its 6.1 did.
#[test]
#[ignore = "boots two guests"]
fn every_kernel_with_preempt_rt_gets_a_walker_that_is_safe_on_it() {
    let scratch = Scratch::new(
        "mkdir job; $CC $SRC/chain.c -o job/chain; strip $(command -v unspool) -o job/unspool
        echo 'BURN_SECONDS=2 ./unspool record -F 299 -o out/rt.folded -o out/rt.pb.gz --stats out/rt.json -- ./chain \
            2>out/rt.log' >script",
    );
    let record_in = |suite: &str| {
        let boot = format!(
            "$SCRIPTS/guest-run x86_64 $($SCRIPTS/guest-file {suite} amd64 linux-image-rt-amd64) job script"
        );
        scratch
            .start(&boot)
            .allow(GUEST_PATIENCE)
            .finish()
            .expect_status(0);
        let log = scratch.read("job/out/rt.log");
        let recording = Recording::read(&scratch.path("job/out/rt"), log.clone());
        recording
            .thread("chain")
            .through("main")
            .assert_stacks(CHAIN);
        (recording.stat("walked_in_kernel"), log)
    };
    let (walked_in_kernel, log) = record_in("bullseye");
    assert!(
        walked_in_kernel == 0 && log.contains("CVE-2024-50138"),
        "{log}"
    );
    let (walked_in_kernel, log) = record_in("bookworm");
    assert!(walked_in_kernel > 0, "{log}");
}

/// `GUESTS` narrows this to those whose suite, architecture and flavour have all of its words.
#[test]
#[ignore = "boots nine guests"]
fn every_kernel() {
    let wanted = std::env::var("GUESTS").unwrap_or_default();
    let is_wanted = |guest: &Guest| {
        wanted
            .split_whitespace()
            .all(|word| [guest.0, guest.1, guest.2].contains(&word))
    };
    let guests: Vec<_> = GUESTS.into_iter().filter(is_wanted).collect();
    let mut results = Vec::new();
    for guests in guests.chunk_by(|a, b| a.1 == b.1) {
        let scratch = prepare(guests[0].1, "$SCRIPTS/../target/dist/unspool-*-$ARCH");
        results.extend(guests.iter().map(|&guest| try_guest(&scratch, guest)));
    }
    results
        .iter()
        .for_each(|(summary, _)| println!("{summary}"));
    assert!(!results.is_empty() && results.iter().all(|&(_, passed)| passed));
}
