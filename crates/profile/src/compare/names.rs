//! The name that a function has in any build.

/// What compilers append, with a number, to the copies and parts that they make of a function.
const NUMBERED: [&str; 8] = [
    ".isra",
    ".constprop",
    ".part",
    ".cold",
    ".lto_priv",
    ".llvm",
    ".__uniq",
    ".specialized",
];
const PLAIN: [&str; 2] = [".cold", ".localalias"];

pub(super) fn without_compiler_suffixes(name: &str) -> &str {
    std::iter::successors(Some(name), |name| {
        strip_one(name).filter(|rest| !rest.is_empty())
    })
    .last()
    .unwrap_or(name)
}

fn strip_one(name: &str) -> Option<&str> {
    // Demanglers set a suffix apart: `f(int) [clone .cold]`, `f(int) (.llvm.123)`.
    for (open, close) in [(" [clone ", ']'), (" (.", ')')] {
        if let Some((rest, suffix)) = name
            .strip_suffix(close)
            .and_then(|name| name.rsplit_once(open))
            && suffix
                .chars()
                .all(|character| character.is_alphanumeric() || matches!(character, '.' | '_'))
        {
            return Some(rest);
        }
    }
    let before_digits = name.trim_end_matches(|character: char| character.is_ascii_digit());
    match before_digits
        .strip_suffix('.')
        .filter(|_| before_digits.len() < name.len())
    {
        Some(rest) => NUMBERED.iter().find_map(|suffix| rest.strip_suffix(suffix)),
        None => PLAIN.iter().find_map(|suffix| name.strip_suffix(suffix)),
    }
}
