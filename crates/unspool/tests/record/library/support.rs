//! Builds programs with the library.

use crate::harness::Scratch;

/// A C library and an architecture that the library has been built for.
pub(super) struct Target {
    /// Sets `$LIB`, the folder of `libunspool.a`; `$CC` and `$CXX`; and `$RUN`, which runs a program.
    pub(super) variables: &'static str,
    /// What `traces.c` is given.
    pub(super) preparation: &'static str,
}

/// Cargo has built both libraries as a dependency of these tests.
pub(super) const HOST: Target = Target {
    variables: r#"LIB=$(dirname "$(command -v unspool)")/deps; CXX="g++ $CFLAGS"; RUN="#,
    preparation: "",
};

impl Target {
    /// `script`, with the variables above. `$SHARED` and `$STATIC` link either library, and `$DIR` has
    /// the programs.
    pub(super) fn script(&self, script: &str) -> String {
        format!(
            r#"ulimit -c 0; {}; DIR=$SRC/library; INCLUDE="-I$SCRIPTS/../include"
            SHARED="$INCLUDE -L$LIB -lunspool -Wl,-rpath,$LIB"
            STATIC="$INCLUDE $LIB/libunspool.a $UNWINDER -Wl,--gc-sections"
            {script}"#,
            self.variables
        )
    }

    #[track_caller]
    pub(super) fn scratch(&self, script: &str) -> Scratch {
        Scratch::new(&self.script(script))
    }
}

/// Builds `red.so` and `blue.so`.
pub(super) fn relays(options: &str) -> String {
    format!(
        "$CC $INCLUDE -shared -fPIC -DSIZE=40 {options} $DIR/relay.c -o red.so
        $CC $INCLUDE -shared -fPIC -DSIZE=100 {options} $DIR/relay.c -o blue.so"
    )
}

/// The whole numbers in `text`.
pub(super) fn numbers(text: &str) -> Vec<u64> {
    let words = text.split(|character: char| !character.is_ascii_digit());
    words.filter_map(|word| word.parse().ok()).collect()
}
