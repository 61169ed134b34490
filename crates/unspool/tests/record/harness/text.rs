//! Checks of printed text.

/// Checks that `text` has each of `parts`, in that order.
#[track_caller]
pub(crate) fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no `{part}` in its place among {parts:?}:\n{text}");
        };
        rest = after;
    }
}
