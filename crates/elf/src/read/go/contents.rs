//! The bytes of a table, and the parts of it that its functions share.

use super::bytes::u32_at;
use super::header::Header;

/// No name is longer.
const MAX_STRING_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Contents {
    pub(super) data: Vec<u8>,
    pub(super) header: Header,
    /// The address that function entries count from.
    pub(super) text: u64,
    /// The address that function data, such as inlining trees, counts from, if it is known.
    pub(super) function_data: Option<u64>,
}

impl Contents {
    /// The function name at `offset` among the names.
    pub(super) fn name(&self, offset: usize) -> Option<&str> {
        self.string(self.header.names + offset)
    }

    /// The same, unless `offset` is past the names or in the middle of one.
    pub(super) fn whole_name(&self, offset: usize) -> Option<&str> {
        let at = self.header.names + offset;
        let starts_name = offset == 0 || self.data.get(at - 1) == Some(&0);
        if !starts_name || at >= self.header.units {
            return None;
        }
        self.string(at).filter(|name| !name.is_empty())
    }

    /// The name of the file at `index` among those of all compilation units.
    pub(super) fn file_name(&self, index: usize) -> Option<&str> {
        let offset = u32_at(&self.data, self.header.units + 4 * index)?;
        self.string(self.header.files + offset as usize)
    }

    fn string(&self, offset: usize) -> Option<&str> {
        let bytes = self.data.get(offset..)?;
        let length = bytes
            .iter()
            .take(MAX_STRING_BYTES)
            .position(|&byte| byte == 0)?;
        str::from_utf8(&bytes[..length]).ok()
    }
}
