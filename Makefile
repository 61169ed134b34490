# The compiled walker is committed, so that building unspool needs no clang. This exact release reproduces it.
CLANG_VERSION := 19.1.7
CLANG ?= clang-19
LLVM_STRIP ?= llvm-strip-19
BPF_FLAGS := -target bpfel -mcpu=v3 -O2 -g -Wall -Werror -fdebug-compilation-dir=.
BPF_OBJECTS := x86_64.bpf.o aarch64.bpf.o

UNSPOOL := target/release/unspool
AS_ROOT := $(CURDIR)/scripts/as-root
# Tests are built by the user and run as root, since they load BPF and make cgroups and namespaces.
# Without cgo, Go's cache does not depend on a test's CC; tests of cgo turn it on.
CARGO_TEST := CGO_ENABLED=0 CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=$(AS_ROOT) cargo test --locked
# Usage: $(call LONG_TEST,PACKAGE,FILTER) runs a package's ignored tests with that in their names, optimised.
LONG_TEST = $(CARGO_TEST) --release -p $(1) -- --ignored --nocapture $(2)

.PHONY: build demo test test-one tools lint bpf check-bpf test-steps test-many-cpus test-walkers test-programs test-gate test-runtimes test-backends test-kernels test-installed test-library test-library-hour test-shadow-stacks census fuzz bench bench-runtimes bench-library dist

build:
	cargo build --locked --release

# Profiles rustc as it compiles a small program.
demo: build
	$(AS_ROOT) $(UNSPOOL) record -- $(shell rustc --print sysroot)/bin/rustc -O crates/bench/workloads/heavy.rs -o target/demo

# The tests are built while the tools download. An error in that shows again when they are run.
test:
	$(CARGO_TEST) --workspace --no-run --quiet 2>/dev/null & scripts/install-tools; status=$$?; wait; exit $$status
	$(MAKE) --no-print-directory lint check-bpf
	$(CARGO_TEST) --workspace --no-fail-fast

# As in: make test-one SUITE=record TEST=attach
test-one:
	$(CARGO_TEST) --workspace --test $(SUITE) -- $(TEST)

tools:
	scripts/install-tools

lint: tools
	scripts/lint

target/%.bpf.o: $(wildcard bpf/*.[ch] bpf/*/*.h bpf/*/*/*.h) Makefile scripts/hide-line-info
	@$(CLANG) --version | grep -qF 'version $(CLANG_VERSION)' || \
	  { echo "the walker is built with clang $(CLANG_VERSION); set CLANG and LLVM_STRIP" >&2; exit 1; }
	@mkdir -p target
	cd bpf && $(CLANG) $(BPF_FLAGS) -DARCH_$* -c walker.c -o ../$@.tmp
	$(LLVM_STRIP) -g $@.tmp
	scripts/hide-line-info $@.tmp && mv $@.tmp $@

bpf: $(addprefix target/,$(BPF_OBJECTS))
	cp $^ crates/linux/objects/

check-bpf: tools $(addprefix target/,$(BPF_OBJECTS))
	@for object in $(BPF_OBJECTS); do cmp target/$$object crates/linux/objects/$$object || \
	  { echo "$$object differs from its source; run make bpf" >&2; exit 1; }; done

test-steps: tools
	$(call LONG_TEST,unspool-unwind-build,single_step_full)

census: tools
	$(call LONG_TEST,unspool-unwind-build,census)

test-walkers: tools
	$(call LONG_TEST,unspool,cross_check_100k)

test-many-cpus:
	$(call LONG_TEST,unspool-sampler,many_cpus)

test-programs: tools
	$(call LONG_TEST,unspool,real_programs)

test-gate: tools
	$(CARGO_TEST) --workspace --test reports -- --ignored --nocapture real_gate

test-runtimes: tools
	scripts/toolchains runtimes
	$(CARGO_TEST) --workspace --no-fail-fast -- --ignored --nocapture every_runtime

test-backends: tools
	$(CARGO_TEST) --workspace --test record -- --ignored --nocapture the_collectors

# The library with musl and on arm64, and as a package that a project elsewhere can depend on.
test-library: tools
	scripts/cross-cargo x86_64-unknown-linux-musl build -p unspool-c
	scripts/cross-cargo aarch64-unknown-linux-gnu build -p unspool-c
	$(CARGO_TEST) --workspace --test record -- --ignored --nocapture other_targets packaged

test-library-hour: tools
	$(CARGO_TEST) --workspace --test record -- --ignored --nocapture an_hour_of_signals

# The library and `dump` on emulated processors that have shadow stacks. It prints what a capture costs there.
test-shadow-stacks: tools
	cargo build --locked --release -p unspool-c
	scripts/cross-cargo aarch64-unknown-linux-gnu build --release -p unspool -p unspool-c
	$(CARGO_TEST) --workspace --test record -- --ignored --nocapture shadow_stacks_of

# GUESTS picks some, as in: make test-kernels GUESTS="bookworm aarch64"
test-kernels: dist
	@GUESTS="$(GUESTS)" $(CARGO_TEST) --quiet --workspace --test record -- --ignored --nocapture every_kernel

# The package, its unit, the image and the DaemonSet, on a stock Debian in QEMU.
test-installed: tools
	scripts/dist x86_64
	$(CARGO_TEST) --workspace --test record -- --ignored --nocapture what_is_shipped

dist: tools
	scripts/dist

# Needs cargo-fuzz and a nightly Rust.
fuzz:
	fuzz/run $(FUZZ_SECONDS)

# As in: make bench-runtimes BENCH="churn 60"
bench-runtimes: tools
	cargo build --locked --release -p unspool
	$(AS_ROOT) crates/bench/workloads/runtimes/measure.py target/release/unspool $(BENCH)

# With full debug information, so that the benchmark's own file is a large one to name.
bench-library: tools
	cargo build --locked --release -p unspool
	CARGO_PROFILE_BENCH_DEBUG=true cargo bench --locked -p unspool-backtrace --bench compare -- $(CURDIR)/$(UNSPOOL)
	crates/bench/workloads/section_sizes.sh $(UNSPOOL)

# BENCH picks sections and options, as in: make bench BENCH="fast --only chain"
bench: tools
	cargo build --locked --release -p unspool -p unspool-bench
	$(AS_ROOT) target/release/unspool-bench $(UNSPOOL) $(BENCH)
