//! Chooses, among several names for one address, the one that a programmer would have written.

/// How far a symbol is visible, widest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Global,
    Weak,
    Local,
}

/// Orders aliases, best first, whatever their order in a table.
///
/// Underscores count before weakness because a C library's public name is often the weak one:
/// `calloc` for `__libc_calloc`, `fork` for `__fork`.
pub(crate) fn rank(name: &[u8], binding: Binding) -> impl Ord + use<'_> {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (
        binding == Binding::Local,
        underscores,
        binding,
        name.len(),
        name,
    )
}

/// Drops a symbol version, and the prefix of glibc's internal aliases.
pub(crate) fn plain(name: &[u8]) -> &[u8] {
    let name = name.strip_prefix(b"__GI_").unwrap_or(name);
    match name.iter().position(|&byte| byte == b'@') {
        Some(version) if version > 0 => &name[..version],
        _ => name,
    }
}

/// Whether the assembler made this symbol for itself: a local label, or one of Arm's mapping
/// symbols.
pub(crate) fn is_assembler_mark(name: &[u8]) -> bool {
    matches!(
        name,
        [b'.', b'L', ..]
            | [b'$', b'x' | b'd' | b'a' | b't']
            | [b'$', b'x' | b'd' | b'a' | b't', b'.', ..]
    )
}
