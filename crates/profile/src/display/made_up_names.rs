//! The names that stand in for a frame with no symbol and for the missing root of a stack, and how
//! a reader recognises them again.

use crate::{Frame, Line, Mapping};

const TRUNCATED_PREFIX: &str = "[truncated: ";

/// The name of the frame that stands for the missing root of a stack.
pub(crate) fn truncation_marker(reason: &str) -> String {
    format!("{TRUNCATED_PREFIX}{reason}]")
}

/// The inverse of [`truncation_marker`].
pub(crate) fn truncation_reason(marker: &str) -> Option<&str> {
    marker.strip_prefix(TRUNCATED_PREFIX)?.strip_suffix(']')
}

/// The name of an address with no symbol: `libfoo.so+0x1a2b`, by its offset in the file.
pub(crate) fn placeholder(mapping: &Mapping, address: u64) -> String {
    let offset = address
        .wrapping_sub(mapping.start)
        .wrapping_add(mapping.file_offset);
    format!("{}+{offset:#x}", file_name(&mapping.path))
}

/// A mapping's path without its folder.
pub(crate) fn file_name(path: &str) -> &str {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    if path.is_empty() {
        "[unknown]"
    } else if path.starts_with('[') {
        path
    } else if path.starts_with("/memfd:") {
        // What follows the colon is the program's own tag, not a path, and may be empty.
        &path[1..]
    } else {
        path.rsplit_once('/').map_or(path, |(_, name)| name)
    }
}

impl Frame {
    /// What it is shown as if it has no name: `libfoo.so+0x1a00`, by where its function starts in
    /// the file.
    pub fn placeholder(&self, mapping: &Mapping) -> String {
        placeholder(mapping, self.function_start())
    }

    /// Undoes the storing of [`Frame::placeholder`] as a name: the frame is left with no name, and
    /// with its function's start. Any other name stays.
    pub fn drop_placeholder(&mut self, mapping: &Mapping) {
        if let [only] = &self.lines[..]
            && let Some(start) = address_in_placeholder(only, mapping)
            && start <= self.address
        {
            self.function_offset = self.address - start;
            self.lines = Vec::new();
        }
    }
}

/// The inverse of [`placeholder`].
fn address_in_placeholder(line: &Line, mapping: &Mapping) -> Option<u64> {
    if line.file.is_some() || line.line.is_some() {
        return None;
    }
    let (_, digits) = line.function.rsplit_once("+0x")?;
    let offset = u64::from_str_radix(digits, 16).ok()?;
    let address = offset
        .wrapping_sub(mapping.file_offset)
        .wrapping_add(mapping.start);
    (line.function == placeholder(mapping, address)).then_some(address)
}
