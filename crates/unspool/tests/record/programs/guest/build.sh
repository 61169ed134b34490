# shellcheck shell=sh disable=SC2086,SC2153 # The variables are the test harness's, and several are lists of words.
# Compilers and recipes for the programs that run in a guest of the architecture $ARCH. It is sourced in the folder that
# the guest gets a copy of.

CC="$ARCH-linux-gnu-gcc $CFLAGS"
CXX="$ARCH-linux-gnu-g++ $CFLAGS"

# Usage: go_build_folder FOLDER OUTPUT
go_build_folder() (
    cd "$1" || exit
    goarch=$(echo $ARCH | sed 's/x86_/amd/; s/aarch/arm/')
    CGO_ENABLED=1 CC=$ARCH-linux-gnu-gcc GOARCH=$goarch ${GO:-go} build -buildvcs=false -o "$2"
)

# Makes $OUT from programs/go, which is compiled only once.
go_build() {
    [ -f ../goapp ] || go_build_folder $SRC/go $PWD/../goapp
    cp ../goapp $OUT
}

# Usage: python_build RELEASE
# Makes $OUT that release of Python, and adds the few modules without which it does not start.
python_build() {
    prefix=$($SCRIPTS/toolchains python $1 $ARCH)
    $ARCH-linux-gnu-strip $prefix/bin/python$1 -o $OUT
    mkdir -p lib/python$1/encodings
    for module in encodings/__init__ encodings/aliases encodings/utf_8 encodings/latin_1 codecs io abc; do
        cp $prefix/lib/python$1/$module.py lib/python$1/$module.py
    done
    cp $SRC/runtimes/bare.py .
}

# The programs that run.sh uses besides the cases.
build_tools() {
    $CC $SRC/waits.c -o waits
    $CC -DCALLS=500 $SRC/events.c -o events
    $CC $SRC/wakers.c -o wakers
    $CC -shared -fPIC $SRC/labels/context.c -o sdk.so
    $CC $SRC/labels/requests.c -o requests
    go_build_folder $SRC/labels/go $PWD/labelled
    $CC $SRC/guest/as_user.c -o as_user
    $CXX -pthread $SRC/library/crashes.cc -o dying
    $CC -fno-builtin $SRC/heap/entry_points.c -o entry_points
}

# The single-step oracle, and what it steps through.
build_single_steps() {
    root=$SCRIPTS/..
    oracles=$($SCRIPTS/build-static $ARCH test -p unspool-unwind-build --test oracles --no-run 2>&1 |
        grep -o 'target/.*/oracles-[0-9a-f]*')
    $ARCH-linux-gnu-strip $root/$oracles -o oracles
    fixtures=$root/crates/unwind-build/tests/fixtures
    mkdir c go
    $CC -fstack-clash-protection -mbranch-protection=standard -Wl,-z,lazy $fixtures/frames.c -o c/signed
    $CC -static -O0 -fno-omit-frame-pointer $fixtures/frames.c -o c/plain
    $CC -static -fno-asynchronous-unwind-tables -fno-unwind-tables $fixtures/frames.c -o c/no_cfi
    $CC -static $fixtures/signals.c $fixtures/restorer.S -o c/signals
    $CC -static -pthread $fixtures/tasks.c -o c/tasks
    clang-19 --target=$ARCH-linux-gnu $CFLAGS -static -fno-asynchronous-unwind-tables -funwind-tables \
        $fixtures/frames.c -o c/no_epilogues
    for name in switches callbacks; do
        go_build_folder $fixtures/go/$name $PWD/go/$name
    done
}

# Adds Debian 13's ruby, php and perl for arm64, with the libraries that they need and none of their modules.
interpreters_build() {
    debian=$($SCRIPTS/guest-tree trixie arm64 ruby3.3 php8.4-cli perl-base)
    mkdir lib
    cp $debian/usr/lib/php/*/opcache.so .
    for program in ruby3.3 php8.4 perl; do
        name=${program%%[0-9]*}
        cp $debian/usr/bin/$program $name
        add_libraries_of $name
        cp $SRC/runtimes/$name/* .
    done
}

add_libraries_of() {
    for library in $(readelf -d $1 | sed -n 's/.*NEEDED.*\[\(.*\)]/\1/p'); do
        if [ ! -e lib/$library ]; then
            cp $debian/usr/lib/aarch64-linux-gnu/$library lib/
            add_libraries_of lib/$library
        fi
    done
}
