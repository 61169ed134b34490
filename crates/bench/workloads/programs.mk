# Builds the benchmark's programs and their inputs, which are kept between runs. The benchmark runs this in the
# repository's root, and sets SQLITE to the folder of the amalgamation and UNSPOOL to the binary that it measures.
HERE := crates/bench/workloads
OUT := target/bench
FLAGS := -O2 -Wall -Werror
WITH_FRAME_POINTERS := -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer

# A name that ends in -fp is the build with frame pointers.
FRAMES = $(if $(filter %-fp,$(basename $@)),$(WITH_FRAME_POINTERS),-fomit-frame-pointer)

.DELETE_ON_ERROR:
$(shell mkdir -p $(OUT))

$(OUT)/stacks $(OUT)/stacks-fp: $(HERE)/stacks.c $(HERE)/turns.h
	gcc $(FLAGS) $(FRAMES) $< -o $@

$(OUT)/stacks-request: $(HERE)/stacks.c $(HERE)/turns.h $(HERE)/request.c crates/unspool/tests/record/programs/labels/context.c
	gcc $(FLAGS) $(FRAMES) $(filter %.c,$^) -Wl,--export-dynamic-symbol=otel_thread_ctx_v1 -o $@

$(OUT)/switches $(OUT)/scale $(OUT)/allocations: $(OUT)/%: $(HERE)/%.c
	gcc $(FLAGS) $< -o $@

$(OUT)/traffic: crates/unspool/tests/record/programs/heap/traffic.c
	gcc $(FLAGS) $< -o $@

$(OUT)/scale.so: $(HERE)/scale.c
	gcc $(FLAGS) -DLIBRARY -shared -fPIC $< -o $@

$(OUT)/baseline.o: $(HERE)/frame_pointers.c bpf/kernel.h
	clang-19 $(FLAGS) -target bpfel -g -Ibpf -c $< -o $@

$(OUT)/sqlite.o $(OUT)/sqlite-fp.o:
	@echo "building $@, which takes a minute" >&2
	gcc -O2 $(FRAMES) -c "$(SQLITE)/sqlite3.c" -o $@

$(OUT)/queries: $(OUT)/sqlite.o
$(OUT)/queries-fp: $(OUT)/sqlite-fp.o
$(OUT)/queries $(OUT)/queries-fp: $(HERE)/queries.c $(HERE)/turns.h
	gcc $(FLAGS) $(FRAMES) -I"$(SQLITE)" $(filter %.c %.o,$^) -lm -o $@

# The usual build is copied when the other is made, so that the two have the same source however that changes later.
# Delete them to have them made again.
$(OUT)/unspool $(OUT)/unspool-fp &:
	@echo "building $(OUT)/unspool-fp, which takes several minutes" >&2
	cp "$(UNSPOOL)" $(OUT)/unspool
	RUSTFLAGS=-Cforce-frame-pointers=yes CFLAGS="$(WITH_FRAME_POINTERS)" MAKEFLAGS= \
		cargo build --locked --release -p unspool --bin unspool --target-dir $(OUT)/cargo
	cp $(OUT)/cargo/release/unspool $(OUT)/unspool-fp

$(OUT)/%.folded: $(HERE)/folded.py
	python3 $< $* >$@
