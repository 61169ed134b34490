//! The programs with known stacks that run in a guest. Its libc has no debug file, so fewer frames
//! have names.

use crate::harness::Truth;

pub(super) struct Case {
    /// Of its executable, and so of its threads.
    pub(super) name: &'static str,
    /// Builds `$OUT` with `$CC`, `$CXX` or `go_build`.
    pub(super) build: &'static str,
    pub(super) arguments: &'static str,
    pub(super) truth: Truth<'static>,
    /// Only the stacks with this frame are judged.
    pub(super) focus: &'static str,
    /// The two walkers are compared on it too.
    pub(super) is_unusual: bool,
}

/// The programs burn twice as long as on the host, and emulation is slow enough for the timer to
/// miss half its ticks.
pub(super) const CHAIN: Truth = &[(100, "START;main;outer;middle;inner")];
pub(super) const SYSCALL: Truth = &[
    (80, "START;main;reader;*read*{1,3};*_[k]{1,9};vfs_read_[k]"),
    (0, "START;main;reader;..."),
];
pub(super) const TIMER: Truth = &[
    (100, "START;main;spinning;*;handler;inner"),
    (0, "START;main;spinning;*{0,1};handler{0,1}"),
];

const fn case(
    name: &'static str,
    build: &'static str,
    arguments: &'static str,
    truth: Truth<'static>,
) -> Case {
    Case {
        name,
        build,
        arguments,
        truth,
        focus: "main",
        is_unusual: false,
    }
}

const fn unusual(case: Case, focus: &'static str) -> Case {
    Case {
        is_unusual: true,
        focus,
        ..case
    }
}

const SIGNALS: &str = "$CC $SRC/signals.c -o $OUT";
const PLT: &str = "$CC -fno-builtin -Wl,-z,lazy $SRC/plt.c -o $OUT";

/// One release for each way of telling which evaluation loop runs a frame.
const fn python(name: &'static str, build: &'static str) -> Case {
    const TRUTH: Truth = &[
        (
            40,
            "_start;...;<module> (bare.py);*{0,9};outer (bare.py);*{1,12};inner (bare.py);...",
        ),
        (
            40,
            "*{2,20};worker (bare.py);*{1,12};producer (bare.py);*{0,9};inner (bare.py);...",
        ),
    ];
    Case {
        focus: "inner (bare.py)",
        ..case(name, build, "-S bare.py", TRUTH)
    }
}

const JIT: &str = "$CC -fno-omit-frame-pointer $SRC/runtimes/jit.c -o $OUT";

pub(super) const EVERYWHERE: &[Case] = &[
    python("python3.9", "python_build 3.9"),
    python("python3.11", "python_build 3.11"),
    python("python3.14", "python_build 3.14"),
    Case {
        focus: "callee_[j]",
        ..case(
            "perf_map",
            JIT,
            "calls",
            &[(5, "START;main;enter;caller_[j];callee_[j]")],
        )
    },
    Case {
        focus: "second",
        ..case(
            "jitdump",
            "$CC $SRC/runtimes/jit.c -o $OUT",
            "dump",
            &[(50, "START;main;enter;bare_[j];second")],
        )
    },
    case("chain", "$CC $SRC/chain.c -o $OUT", "", CHAIN),
    case("static", "$CC -static $SRC/chain.c -o $OUT", "", CHAIN),
    case(
        "lld",
        "clang-19 --target=$ARCH-linux-gnu $CFLAGS -fuse-ld=lld $SRC/chain.c -o $OUT",
        "",
        CHAIN,
    ),
    case(
        "no_cfi",
        "$CC -fno-asynchronous-unwind-tables -fno-unwind-tables $SRC/chain.c -o $OUT",
        "",
        CHAIN,
    ),
    case(
        "sframe",
        "$CC -Wa,--gsframe $SRC/chain.c -o $OUT; $ARCH-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr $OUT",
        "",
        CHAIN,
    ),
    case(
        "deep",
        "$CC -DSIZE=16 $SRC/deep.c -o $OUT",
        "900",
        &[(80, "START;main;descend{900};bottom")],
    ),
    case(
        "huge_frames",
        "$CC $SRC/huge_frames.c -o $OUT",
        "",
        &[(100, "START;main;two_mib;forty_kib;inner")],
    ),
    case("syscall", "$CC $SRC/syscall.c -o $OUT", "", SYSCALL),
    case(
        "fork",
        "$CC $SRC/fork.c -o $OUT",
        "",
        &[(100, "START;main;in_child;inner")],
    ),
    case(
        "vdso",
        "$CC $SRC/vdso.c -o $OUT",
        "",
        &[(100, "START;main;outer;caller;*{0,5}")],
    ),
    case(
        "noreturn",
        "$CC -falign-functions=1 -fno-toplevel-reorder $SRC/noreturn.c -o $OUT",
        "",
        &[
            (100, "START;main;ends_in_call;never_returns"),
            (0, "START;main;ends_in_call;never_returns;*exit*;..."),
        ],
    ),
    case(
        "throw",
        "$CXX -g $SRC/throw.cc -o $OUT",
        "",
        &[
            (
                80,
                "START;main;shop::Till<int>::retry();shop::attempt()_[i];...",
            ),
            (0, "START;main;shop::Till<int>::retry()"),
        ],
    ),
    Case {
        focus: "brief",
        ..case(
            "short_lived",
            "$CC $SRC/short_lived.c -o $OUT",
            "50",
            &[(50, "START;main;child;brief")],
        )
    },
    Case {
        focus: "inner",
        ..case(
            "main_exits",
            "$CC $SRC/main_exits.c -o $OUT",
            "",
            &[(50, "*{2};first;inner"), (50, "*{2};second;inner")],
        )
    },
    unusual(
        case(
            "plt",
            PLT,
            "",
            &[
                (1, "START;main;outer;caller;labs@plt"),
                (100, "START;main;outer;caller;..."),
            ],
        ),
        "main",
    ),
    unusual(
        case(
            "realigned",
            "$CC $SRC/realigned.c -o $OUT",
            "",
            &[(100, "START;main;variable;realigned;inner")],
        ),
        "main",
    ),
    unusual(
        case(
            "coroutine",
            "$CC $SRC/coroutine.c -o $OUT",
            "",
            &[(100, "*;coroutine;inner")],
        ),
        "inner",
    ),
    unusual(
        case(
            "generated",
            "$CC -fno-omit-frame-pointer $SRC/generated.c -o $OUT",
            "",
            &[(100, "START;main;enter;[anon]+0x*;callback")],
        ),
        "callback",
    ),
    Case {
        focus: "callback",
        ..case(
            "frameless",
            "$CC $SRC/frameless.c -o $OUT",
            "nested",
            &[(100, "START;main;dispatch;enter;[anon]+0x*{2};callback")],
        )
    },
    unusual(case("timer", SIGNALS, "timer", TIMER), "spinning"),
    unusual(
        case(
            "nested",
            SIGNALS,
            "nested",
            &[(
                100,
                "START;main;interrupted;*{2,5};first_handler;*{2,5};handler;inner",
            )],
        ),
        "inner",
    ),
    unusual(
        case(
            "alternate",
            SIGNALS,
            "alternate",
            &[(100, "START;main;interrupted;*{2,5};handler;inner")],
        ),
        "inner",
    ),
    unusual(
        case(
            "go_chain",
            "go_build",
            "chain",
            &[(
                80,
                "runtime.goexit;runtime.main;main.main;main.outer;main.inner;...",
            )],
        ),
        "main.inner",
    ),
    unusual(
        case(
            "go_clock",
            "go_build",
            "clock",
            &[(
                30,
                "runtime.goexit;runtime.main;main.main;main.readClock;time.Now*;...",
            )],
        ),
        "time.Now*",
    ),
    unusual(
        case(
            "go_grow",
            "go_build",
            "grow",
            &[(
                5,
                "runtime.goexit;...;runtime.morestack;runtime.newstack;runtime.copystack;...",
            )],
        ),
        "runtime.copystack",
    ),
    unusual(
        case(
            "go_collect",
            "go_build",
            "collect",
            &[(
                5,
                "runtime.goexit;...;runtime.systemstack;...;runtime.gcDrain;...",
            )],
        ),
        "runtime.gcDrain",
    ),
    unusual(
        case(
            "go_cgo",
            "go_build",
            "cgo",
            &[
                (
                    30,
                    "runtime.goexit;...;runtime.cgocall;runtime.asmcgocall;*{0,1};c_outer;c_inner;...",
                ),
                (
                    30,
                    "runtime.goexit;...;runtime.asmcgocall;*{0,1};c_outer;goCallback;crosscall2;runtime.cgocallback;...;main.inner;...",
                ),
                (
                    0,
                    "runtime.goexit;...;runtime.asmcgocall;*{0,1};c_outer;...",
                ),
            ],
        ),
        "c_outer",
    ),
];

pub(super) const ON_ARM64: &[Case] = &[
    unusual(
        case(
            "signed",
            "$CC -mbranch-protection=standard $SRC/chain.c -o $OUT",
            "",
            CHAIN,
        ),
        "main",
    ),
    unusual(
        case(
            "scalable",
            "$CC -march=armv8.2-a+sve $SRC/scalable.c -o $OUT",
            "",
            &[(100, "START;main;with_local;with_saves;inner")],
        ),
        "main",
    ),
    case(
        "second_key",
        "$CC -mbranch-protection=pac-ret+leaf+b-key $SRC/chain.c -o $OUT",
        "",
        CHAIN,
    ),
    unusual(
        case(
            "signed_timer",
            "$CC -mbranch-protection=standard $SRC/signals.c -o $OUT",
            "timer",
            TIMER,
        ),
        "spinning",
    ),
];
