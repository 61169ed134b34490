//! How to build the programs that tests of several subjects use, and their true stacks.

use super::truth::{TrueStack, Truth, allowed, spends};

pub(crate) const CHAIN: &str = "$CC $SRC/chain.c -o app";
pub(crate) const CHAIN_PATTERN: &str = "START;main;outer;middle;inner";
pub(crate) const CHAIN_STACKS: Truth = &[spends(100, CHAIN_PATTERN)];
/// The same stack, as it ends a line of folded text.
pub(crate) const CHAIN_FOLDED: &str = ";main;outer;middle;inner ";

/// The stacks of the two programs that `colours` builds.
pub(crate) const RED: TrueStack = spends(50, "START;main;red;red_inner");
pub(crate) const BLUE: TrueStack = spends(50, "START;main;blue;blue_inner");

pub(crate) const FORK: &str = "$CC $SRC/fork.c -o app";
pub(crate) const FORK_STACKS: Truth = &[spends(100, "START;main;in_child;inner")];

pub(crate) const MAIN_EXITS: &str = "$CC $SRC/main_exits.c -o app";
pub(crate) const MAIN_EXITS_STACKS: Truth = &[
    spends(50, "THREAD;first;inner"),
    spends(50, "THREAD;second;inner"),
];

pub(crate) const THREAD_EXEC: &str = "colours red blue; $CC $SRC/thread_exec.c -o app";
pub(crate) const BEFORE_EXEC: TrueStack = spends(50, "THREAD;worker;before_exec");

pub(crate) const THROW: &str = "g++ $CFLAGS -g $SRC/throw.cc -o app";
pub(crate) const THROW_STACKS: Truth = &[
    spends(
        90,
        "START;main;shop::Till<int>::retry();shop::attempt()_[i];...",
    ),
    allowed("START;main;shop::Till<int>::retry()"),
];

pub(crate) const RULES: &str = "$CC $SRC/rules.c $SRC/rules.s -o rules";
pub(crate) const WRONG_RULES: &str = "$CC $SRC/wrong_rules.c $SRC/rules.s -o wrong";
pub(crate) const OPENSSL: &str = "$CC $SRC/openssl.c -o openssl -lcrypto";
pub(crate) const VFORK: &str = "$CC $SRC/vfork.c -o vfork";
pub(crate) const SIGNALS: &str = "$CC $SRC/signals.c -o signals";
pub(crate) const MUSL: &str = "musl-gcc $CFLAGS -static $SRC/signals.c -o musl";

/// Flags for `go build` may follow either of these.
pub(crate) const GO: &str = "CGO_ENABLED=0 go build -C $SRC/go -buildvcs=false -o $PWD/goapp";
pub(crate) const CGO: &str = "CGO_ENABLED=1 go build -C $SRC/go -buildvcs=false -o $PWD/goapp";
