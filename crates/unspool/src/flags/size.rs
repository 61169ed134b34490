//! A number of bytes, as a flag gives it.

/// The least that a store, a backlog or a spool may be limited to.
const SMALLEST_LIMIT: u64 = 64 << 10;

/// K, M and G are powers of 1,024, with or without `B` or `iB`.
pub(crate) fn parse(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|cause| format!("{cause}; write it like 64M or 1G"))
}

/// A limit past which profiles are deleted. A tiny one is refused, since it is most likely a
/// forgotten unit.
pub(crate) fn parse_limit(text: &str) -> Result<u64, String> {
    let size = parse(text)?;
    if size < SMALLEST_LIMIT {
        return Err("it must be 64K or more, as in 500M".into());
    }
    Ok(size)
}
