//! Numbers with their thousands set apart, or with a fraction.

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    with_commas(&number.to_string())
}

/// A number of things whose plural ends in `s`: `1 sample`, `1,250 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(number))
}

/// As [`grouped`], for a number that may have a fraction or exceed 64 bits.
pub(super) fn rounded(number: f64) -> String {
    with_commas(&format!("{number:.0}"))
}

fn with_commas(digits: &str) -> String {
    let groups = digits.as_bytes().rchunks(3).rev();
    let groups: Vec<_> = groups.map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `count / parts` exactly and with no final zeros, such as `12.5`. `parts` is a power of ten.
pub(crate) fn decimal(count: u64, parts: u64) -> String {
    let whole = count / parts;
    let fraction = count % parts;
    if fraction == 0 {
        return whole.to_string();
    }
    let places = parts.ilog10() as usize;
    let digits = format!("{fraction:0places$}");
    format!("{whole}.{}", digits.trim_end_matches('0'))
}
