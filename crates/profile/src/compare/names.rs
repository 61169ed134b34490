//! The name that a function has in any build, without the suffixes that compilers give to the
//! copies and parts that they make of it.

/// These are followed by a dot and a number: `parse.isra.0`.
const NUMBERED_SUFFIXES: [&str; 8] = [
    ".isra",
    ".constprop",
    ".part",
    ".cold",
    ".lto_priv",
    ".llvm",
    ".__uniq",
    ".specialized",
];
const PLAIN_SUFFIXES: [&str; 2] = [".cold", ".localalias"];

/// `file` is the function's source.
pub(super) fn name_in_any_build<'a>(mut name: &'a str, file: Option<&str>) -> &'a str {
    // In Go, `main.cold` is a function of its own.
    if file.is_some_and(|file| file.ends_with(".go")) {
        return name;
    }
    while let Some(rest) = without_last_suffix(name)
        && !rest.is_empty()
    {
        name = rest;
    }
    name
}

fn without_last_suffix(name: &str) -> Option<&str> {
    // Demanglers set a suffix apart: `f(int) [clone .cold]`, `f(int) (.llvm.123)`.
    for (open, close) in [(" [clone ", ']'), (" (.", ')')] {
        if let Some(unclosed) = name.strip_suffix(close)
            && let Some((rest, suffix)) = unclosed.rsplit_once(open)
            && suffix.chars().all(is_suffix_character)
        {
            return Some(rest);
        }
    }
    let before_digits = name.trim_end_matches(|last: char| last.is_ascii_digit());
    if before_digits.len() < name.len()
        && let Some(rest) = before_digits.strip_suffix('.')
    {
        return strip_any(rest, &NUMBERED_SUFFIXES);
    }
    strip_any(name, &PLAIN_SUFFIXES)
}

fn is_suffix_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '.' | '_')
}

fn strip_any<'a>(name: &'a str, suffixes: &[&str]) -> Option<&'a str> {
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix))
}
