//! The programs with known stacks that run in a guest. Its libc has no debug file, so fewer frames
//! have names.
//!
//! They burn twice as long as on the host, which leaves room for the cost of emulation.

use super::machine::Architecture;
use crate::harness::programs::{CHAIN_STACKS, FORK_STACKS};
use crate::harness::{Truth, allowed, spends};

#[derive(Clone, Copy)]
pub(super) struct Case {
    /// That of its executable, and so of its threads.
    pub(super) name: &'static str,
    /// Builds `$OUT`, with what `programs/guest/build.sh` defines.
    pub(super) build: &'static str,
    pub(super) arguments: &'static str,
    pub(super) truth: Truth<'static>,
    /// Only the stacks with this frame are judged.
    pub(super) focus: &'static str,
    /// It burns this many times as long as the others, so that a small share of its time gets
    /// enough samples.
    pub(super) burn_factor: u32,
    /// The two walkers are compared on it too.
    pub(super) is_cross_checked: bool,
}

pub(super) fn cases(architecture: Architecture) -> Vec<Case> {
    match architecture {
        Architecture::X86_64 => EVERYWHERE.to_vec(),
        Architecture::Aarch64 => [EVERYWHERE, ON_ARM64].concat(),
    }
}

pub(super) const TIMER_STACKS: Truth = &[
    spends(100, "START;main;spinning;*;handler;inner"),
    allowed("START;main;spinning;*{0,1};handler{0,1}"),
];

/// The other cases state how they differ from this one.
const CHAIN: Case = Case {
    name: "chain",
    build: "$CC $SRC/chain.c -o $OUT",
    arguments: "",
    truth: CHAIN_STACKS,
    focus: "main",
    burn_factor: 1,
    is_cross_checked: false,
};

const CROSS_CHECKED: Case = Case {
    is_cross_checked: true,
    ..CHAIN
};

const TIMER: Case = Case {
    name: "timer",
    build: "$CC $SRC/signals.c -o $OUT",
    arguments: "timer",
    truth: TIMER_STACKS,
    focus: "spinning",
    ..CROSS_CHECKED
};

const GO_CHAIN: Case = Case {
    name: "go_chain",
    build: "go_build",
    arguments: "chain",
    truth: &[spends(
        80,
        "runtime.goexit;runtime.main;main.main;main.outer;main.inner;...",
    )],
    focus: "main.inner",
    ..CROSS_CHECKED
};

const OLDEST_PYTHON: Case = Case {
    name: "python3.9",
    build: "python_build 3.9",
    arguments: "-S bare.py",
    truth: &[
        spends(
            40,
            "_start;...;<module> (bare.py);*{0,9};outer (bare.py);*{1,12};inner (bare.py);...",
        ),
        spends(
            40,
            "*{2,20};worker (bare.py);*{1,12};producer (bare.py);*{0,9};inner (bare.py);...",
        ),
    ],
    focus: "inner (bare.py)",
    ..CHAIN
};

const EVERYWHERE: &[Case] = &[
    // One release for each way of telling which evaluation loop runs a frame.
    OLDEST_PYTHON,
    Case {
        name: "python3.11",
        build: "python_build 3.11",
        ..OLDEST_PYTHON
    },
    Case {
        name: "python3.14",
        build: "python_build 3.14",
        ..OLDEST_PYTHON
    },
    Case {
        name: "perf_map",
        build: "$CC -fno-omit-frame-pointer $SRC/runtimes/jit.c -o $OUT",
        arguments: "calls",
        truth: &[spends(5, "START;main;enter;caller_[j];callee_[j]")],
        focus: "callee_[j]",
        burn_factor: 5,
        ..CHAIN
    },
    Case {
        name: "jitdump",
        build: "$CC $SRC/runtimes/jit.c -o $OUT",
        arguments: "dump",
        truth: &[spends(50, "START;main;enter;bare_[j];second")],
        focus: "second",
        ..CHAIN
    },
    CHAIN,
    Case {
        name: "static",
        build: "$CC -static $SRC/chain.c -o $OUT",
        ..CHAIN
    },
    Case {
        name: "lld",
        build: "clang-19 --target=$ARCH-linux-gnu $CFLAGS -fuse-ld=lld $SRC/chain.c -o $OUT",
        ..CHAIN
    },
    Case {
        name: "no_cfi",
        build: "$CC -fno-asynchronous-unwind-tables -fno-unwind-tables $SRC/chain.c -o $OUT",
        ..CHAIN
    },
    Case {
        name: "sframe",
        build: "$CC -Wa,--gsframe $SRC/chain.c -o $OUT
            $ARCH-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr $OUT",
        ..CHAIN
    },
    Case {
        name: "deep",
        build: "$CC -DSIZE=16 $SRC/deep.c -o $OUT",
        arguments: "900",
        truth: &[spends(80, "START;main;descend{900};bottom")],
        ..CHAIN
    },
    Case {
        name: "huge_frames",
        build: "$CC $SRC/huge_frames.c -o $OUT",
        truth: &[spends(100, "START;main;two_mib;forty_kib;inner")],
        ..CHAIN
    },
    Case {
        name: "syscall",
        build: "$CC $SRC/syscall.c -o $OUT",
        truth: &[
            spends(80, "START;main;reader;*read*{1,3};*_[k]{1,9};vfs_read_[k]"),
            allowed("START;main;reader;..."),
        ],
        ..CHAIN
    },
    Case {
        name: "fork",
        build: "$CC $SRC/fork.c -o $OUT",
        truth: FORK_STACKS,
        ..CHAIN
    },
    Case {
        name: "vdso",
        build: "$CC $SRC/vdso.c -o $OUT",
        truth: &[spends(100, "START;main;outer;caller;*{0,5}")],
        ..CHAIN
    },
    Case {
        name: "noreturn",
        build: "$CC -falign-functions=1 -fno-toplevel-reorder $SRC/noreturn.c -o $OUT",
        truth: &[
            spends(100, "START;main;ends_in_call;never_returns"),
            allowed("START;main;ends_in_call;never_returns;*exit*;..."),
        ],
        ..CHAIN
    },
    Case {
        name: "throw",
        build: "$CXX -g $SRC/throw.cc -o $OUT",
        truth: &[
            spends(
                80,
                "START;main;shop::Till<int>::retry();shop::attempt()_[i];...",
            ),
            allowed("START;main;shop::Till<int>::retry()"),
        ],
        ..CHAIN
    },
    Case {
        name: "short_lived",
        build: "$CC $SRC/short_lived.c -o $OUT",
        arguments: "50",
        truth: &[spends(50, "START;main;child;brief")],
        focus: "brief",
        ..CHAIN
    },
    Case {
        name: "main_exits",
        build: "$CC $SRC/main_exits.c -o $OUT",
        truth: &[
            spends(50, "*{2};first;inner"),
            spends(50, "*{2};second;inner"),
        ],
        focus: "inner",
        ..CHAIN
    },
    Case {
        name: "plt",
        build: "$CC -fno-builtin -Wl,-z,lazy $SRC/plt.c -o $OUT",
        truth: &[
            spends(3, "START;main;outer;caller;labs@plt"),
            spends(100, "START;main;outer;caller;..."),
        ],
        burn_factor: 8,
        ..CROSS_CHECKED
    },
    Case {
        name: "realigned",
        build: "$CC $SRC/realigned.c -o $OUT",
        truth: &[spends(100, "START;main;variable;realigned;inner")],
        ..CROSS_CHECKED
    },
    Case {
        name: "coroutine",
        build: "$CC $SRC/coroutine.c -o $OUT",
        truth: &[spends(100, "*;coroutine;inner")],
        focus: "inner",
        ..CROSS_CHECKED
    },
    Case {
        name: "generated",
        build: "$CC -fno-omit-frame-pointer $SRC/generated.c -o $OUT",
        truth: &[spends(100, "START;main;enter;[anon]+0x*;callback")],
        focus: "callback",
        ..CROSS_CHECKED
    },
    Case {
        name: "frameless",
        build: "$CC $SRC/frameless.c -o $OUT",
        arguments: "nested",
        truth: &[spends(
            100,
            "START;main;dispatch;enter;[anon]+0x*{2};callback",
        )],
        focus: "callback",
        ..CHAIN
    },
    TIMER,
    Case {
        name: "nested",
        arguments: "nested",
        truth: &[spends(
            100,
            "START;main;interrupted;*{2,5};first_handler;*{2,5};handler;inner",
        )],
        focus: "inner",
        ..TIMER
    },
    Case {
        name: "alternate",
        arguments: "alternate",
        truth: &[spends(100, "START;main;interrupted;*{2,5};handler;inner")],
        focus: "inner",
        ..TIMER
    },
    GO_CHAIN,
    Case {
        name: "go_clock",
        arguments: "clock",
        truth: &[spends(
            30,
            "runtime.goexit;runtime.main;main.main;main.readClock;time.Now*;...",
        )],
        focus: "time.Now*",
        ..GO_CHAIN
    },
    Case {
        name: "go_grow",
        arguments: "grow",
        truth: &[spends(
            5,
            "runtime.goexit;...;runtime.morestack;runtime.newstack;runtime.copystack;...",
        )],
        focus: "runtime.copystack",
        burn_factor: 5,
        ..GO_CHAIN
    },
    Case {
        name: "go_collect",
        arguments: "collect",
        truth: &[spends(
            5,
            "runtime.goexit;...;runtime.systemstack;...;runtime.gcDrain;...",
        )],
        focus: "runtime.gcDrain",
        burn_factor: 5,
        ..GO_CHAIN
    },
    Case {
        name: "go_cgo",
        arguments: "cgo",
        truth: &[
            spends(
                30,
                "runtime.goexit;...;runtime.cgocall;runtime.asmcgocall;*{0,1};c_outer;c_inner;...",
            ),
            spends(
                30,
                "runtime.goexit;...;runtime.asmcgocall;*{0,1};c_outer;goCallback;crosscall2;\
                 runtime.cgocallback;...;main.inner;...",
            ),
            allowed("runtime.goexit;...;runtime.asmcgocall;*{0,1};c_outer;..."),
        ],
        focus: "c_outer",
        ..GO_CHAIN
    },
];

const ON_ARM64: &[Case] = &[
    Case {
        name: "signed",
        build: "$CC -mbranch-protection=standard $SRC/chain.c -o $OUT",
        ..CROSS_CHECKED
    },
    Case {
        name: "scalable",
        build: "$CC -march=armv8.2-a+sve $SRC/scalable.c -o $OUT",
        truth: &[spends(100, "START;main;with_local;with_saves;inner")],
        ..CROSS_CHECKED
    },
    Case {
        name: "second_key",
        build: "$CC -mbranch-protection=pac-ret+leaf+b-key $SRC/chain.c -o $OUT",
        ..CHAIN
    },
    Case {
        name: "signed_timer",
        build: "$CC -mbranch-protection=standard $SRC/signals.c -o $OUT",
        ..TIMER
    },
];
