//! The id that a linker gives a build.

use std::fmt;

/// The contents of a GNU build id note. Displays as lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(pub Vec<u8>);

impl BuildId {
    /// Parses the displayed form.
    pub fn from_hex(text: &str) -> Option<Self> {
        if text.is_empty() || !text.len().is_multiple_of(2) {
            return None;
        }
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let mut bytes = Vec::new();
        for &[high, low] in text.as_bytes().as_chunks().0 {
            bytes.push((digit(high)? << 4 | digit(low)?) as u8);
        }
        Some(Self(bytes))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for byte in &self.0 {
            write!(out, "{byte:02x}")?;
        }
        Ok(())
    }
}
