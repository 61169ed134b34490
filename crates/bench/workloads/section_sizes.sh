#!/bin/bash
# Usage: section_sizes.sh UNSPOOL
# Prints the size of .unspool beside other formats, for programs in C, C++ and Rust.
set -euo pipefail
unspool=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
sqlite=$(cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
    grep -o '/[^"]*/libsqlite3-sys-[^/"]*' | sed -n 1p)/sqlite3/sqlite3.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Usage: sections FILE PATTERN
sections() {
    size -A "$1" | awk -v pattern="$2" '$1 ~ pattern { sum += $2 } END { if (sum) printf "%d", sum / 1024; else printf "-" }'
}

kibibytes() {
    echo $(($(wc -c) / 1024))
}

# Usage: row TITLE
# `full` has all its DWARF, and `lines` that of lines and inlined calls. `more` may have SFrame and CTF.
row() {
    "$unspool" embed --strip full -o embedded 2>/dev/null
    llvm-gsymutil-19 --quiet --convert full -o gsym >/dev/null
    objcopy --only-keep-debug --remove-section='.debug_*' --remove-section=.comment full mini
    echo "| $1 | $(sections full '^.debug_') | $(sections embedded '^.unspool') | $(kibibytes <gsym)" \
        "| $(sections lines '^.debug_') | $(xz <mini | kibibytes) | $(sections more '^.sframe') | $(sections more '^.ctf') |"
}

# Usage: build COMPILER ARGUMENT...
build() {
    "$@" -O2 -g -o full &
    "$@" -O2 -g1 -o lines
    wait $!
}

echo '| KiB | Full DWARF | .unspool | GSYM | DWARF of lines only | MiniDebugInfo | SFrame | CTF |'
echo '| --- | --- | --- | --- | --- | --- | --- | --- |'
build gcc -shared -fPIC "$sqlite"
gcc -O2 -shared -fPIC -Wa,--gsframe -gctf "$sqlite" -o more
row 'SQLite, gcc'
build g++ -std=c++20 -shared -fPIC "$here/heavy.cc"
g++ -std=c++20 -O2 -shared -fPIC -Wa,--gsframe "$here/heavy.cc" -o more
row 'C++ templates, g++'

# Usage: rust DEBUG OUTPUT
rust() {
    CARGO_PROFILE_RELEASE_DEBUG=$1 cargo build --quiet --locked --release --manifest-path "$here/../../backtrace/Cargo.toml" \
        --example errors --target-dir rust
    cp rust/release/examples/errors "$2"
}
rust full full
rust line-tables-only lines
cp lines more
row 'The example of the library, rustc'
