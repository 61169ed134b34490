//! The functions that unnamed frames lie in, for a profile that is to be named later.
//!
//! Any other profile shows a function's start in a placeholder's name. This one cannot, since tools
//! do not look up a location that has a name. So a comment lists one mapping's functions, as
//! `1a00-1a2f,1b40-1c07`: the start of each, and the highest address that a frame has in it.

use std::collections::BTreeMap;

use crate::{Frame, MappingId};

/// By a function's start, the highest address of a frame in it.
#[derive(Default)]
pub(super) struct Functions(BTreeMap<u64, u64>);

impl Functions {
    /// Those of each mapping that has any.
    pub(super) fn by_mapping(frames: &[Frame]) -> BTreeMap<MappingId, Self> {
        let mut all = BTreeMap::<MappingId, Self>::new();
        for frame in frames {
            if frame.lines.is_empty() && frame.function_offset > 0 {
                let Self(functions) = all.entry(frame.mapping).or_default();
                let last = functions.entry(frame.function_start()).or_default();
                *last = frame.address.max(*last);
            }
        }
        all
    }

    pub(super) fn encode(&self) -> String {
        let ranges: Vec<String> = self
            .0
            .iter()
            .map(|(start, last)| format!("{start:x}-{last:x}"))
            .collect();
        ranges.join(",")
    }

    /// `None` if `text` is damaged.
    pub(super) fn decode(text: &str) -> Option<Self> {
        let mut functions = BTreeMap::new();
        for range in text.split(',') {
            let (start, last) = range.split_once('-')?;
            let start = u64::from_str_radix(start, 16).ok()?;
            let last = u64::from_str_radix(last, 16).ok()?;
            functions.insert(start, last);
        }
        Some(Self(functions))
    }

    /// [`Frame::function_offset`] for a frame at `address`.
    pub(super) fn offset_of(&self, address: u64) -> u64 {
        match self.0.range(..=address).next_back() {
            Some((&start, &last)) if address <= last => address - start,
            _ => 0,
        }
    }
}
