//! Shows a profile's Python frames as the test programs print their own.

use unspool_profile::Line;

/// Gives `FUNCTION FILE:LINE`.
pub(super) fn as_python_prints(line: &Line) -> String {
    let file = line.file.as_deref().unwrap_or_default();
    format!("{} {file}:{}", line.function, line.line.unwrap_or(0))
}
