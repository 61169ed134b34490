//! What is still known where two paths through a function join.

/// A value is known after the join only if it is the same on both paths.
pub(crate) fn if_equal<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> Option<T> {
    if ours == theirs { ours } else { None }
}
