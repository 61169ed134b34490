//! The memory of a recorded process.

use std::collections::BTreeMap;
use std::sync::Arc;

use unspool_unwind::{Cut, Memory, RuntimeAddress};

/// The size of a page of [`Pages`].
pub const PAGE_BYTES: u64 = 4096;

pub(crate) type Page = Arc<[u8; PAGE_BYTES as usize]>;

/// The pages of a process that can be read. Copies share the pages that neither has changed.
#[derive(Clone, Default)]
pub struct Pages(pub(crate) BTreeMap<u64, Page>);

impl Pages {
    /// The address of each page, in ascending order.
    pub fn addresses(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    /// Stores bytes anywhere. A page that was not there is otherwise filled with zeros.
    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let within = address % PAGE_BYTES;
            let length = bytes.len().min((PAGE_BYTES - within) as usize);
            let page = self.0.entry(address - within);
            let page = Arc::make_mut(page.or_insert_with(|| Arc::new([0; _])));
            page[within as usize..][..length].copy_from_slice(&bytes[..length]);
            address += length as u64;
            bytes = &bytes[length..];
        }
    }

    /// Stores one little-endian word.
    pub fn write_word(&mut self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }

    /// Makes the page that holds `address` unreadable.
    pub fn remove_page(&mut self, address: u64) {
        self.0.remove(&(address - address % PAGE_BYTES));
    }

    /// The bytes from `address`, if all of them can be read.
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let next = address.checked_add(bytes.len() as u64)?;
            let within = next % PAGE_BYTES;
            let rest = &self.0.get(&(next - within))?[within as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
        }
        Some(bytes)
    }

    /// The little-endian word at `address`, which need not be aligned.
    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(address, 8)?.first_chunk()?))
    }
}

impl Memory for Pages {
    fn read(&self, address: RuntimeAddress) -> Result<u64, Cut> {
        self.word(address.0).ok_or(Cut::UnreadableStack)
    }
}
