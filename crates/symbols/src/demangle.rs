//! Turns Rust's and C++'s linker names back into source names.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back references let a short symbol stand for a name of exponential length.
const MAX_LENGTH: usize = 8 << 10;
/// Deep enough for the templates in LLVM, which the demangler's defaults are not.
const MAX_DEPTH: u32 = 192;

/// The source name: Rust's without the hash, C++'s with parameters and without a return type. Any
/// other stays as it is.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    rust(&name)
        .or_else(|| cpp(&name))
        .or_else(|| bounded(|out| out.write_str(&name)))
        .unwrap_or_default()
}

/// How the names of functions are given.
#[derive(Clone, Copy, Default)]
pub(crate) enum Spelling {
    /// Demangled.
    #[default]
    Shown,
    /// Demangled or not, whichever is shorter. [`demangle`] gives the same for both.
    Shortest,
}

impl Spelling {
    pub(crate) fn of(self, name: &[u8]) -> String {
        let shown = demangle(name);
        match self {
            Self::Shortest if name.len() < shown.len() => String::from_utf8_lossy(name).into(),
            _ => shown,
        }
    }
}

fn rust(name: &str) -> Option<String> {
    // Both demanglers also accept forms that are ordinary C names here, such as `RNvC1a1b` or `i`.
    if !name.starts_with("_R") && !name.starts_with("_ZN") {
        return None;
    }
    let symbol = rustc_demangle::try_demangle(name).ok()?;
    bounded(|out| write!(out, "{symbol:#}"))
}

fn cpp(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    let symbol =
        Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    bounded(|out| {
        symbol.structured_demangle(
            out,
            &DemangleOptions::new()
                .no_return_type()
                .recursion_limit(MAX_DEPTH),
        )
    })
}

/// What `write` writes, cut at [`MAX_LENGTH`]; `None` if it fails for a reason of its own.
fn bounded(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
    let mut out = Bounded::default();
    let written = write(&mut out);
    if out.is_cut {
        return Some(out.text + "…");
    }
    written.ok()?;
    Some(out.text)
}

#[derive(Default)]
struct Bounded {
    text: String,
    is_cut: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let fits = piece.floor_char_boundary(MAX_LENGTH - self.text.len());
        self.text.push_str(&piece[..fits]);
        if fits < piece.len() {
            self.is_cut = true;
        }
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN3app5outer17h0123456789abcdefE", "app::outer"),
            (
                "_ZN3app5outer17h0123456789abcdefE.llvm.1234567",
                "app::outer",
            ),
            ("_RNvCs1234_3app5outer", "app::outer"),
            ("_RNvCs1234_3app5outer.llvm.89", "app::outer"),
            ("_ZN4shop4TillIiE5retryEv", "shop::Till<int>::retry()"),
            ("_Z5twiceIiET_S0_", "twice<int>(int)"),
            ("_ZN4shop4failEv.cold", "shop::fail() [clone .cold]"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in [
            "main",
            "i",
            "RNvC1a1b",
            "_Z",
            "_ZN3ab",
            "_Reset",
            "parse.cold",
            "main.(*T).run",
        ] {
            assert_eq!(demangle(name.as_bytes()), name);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut() {
        let pairs: String = ('0'..='9')
            .chain('A'..='Y')
            .map(|last| format!("S_IS{last}_S{last}_E"))
            .collect();
        let name = demangle(format!("_Z1f1pIiiE{pairs}").as_bytes());
        let start = "f(p<int, int>, p<p<int, int>, p<int, int> >";
        assert!(name.starts_with(start) && name.ends_with('…'), "{name}");
        assert!(name.len() < MAX_LENGTH + 4);
    }

    #[test]
    fn endless_nesting_is_left_mangled() {
        let name = format!("_Z1f{}i", "P".repeat(8000));
        let worker = std::thread::Builder::new().stack_size(crate::workers::STACK_SIZE);
        worker
            .spawn(move || assert_eq!(demangle(name.as_bytes()), name))
            .unwrap()
            .join()
            .unwrap();
    }
}
