//! The attributes of an instance of a class (`Objects/dictobject.c`, `Objects/object_layout.md`).

use super::stopped::read_string;
use super::threads::Thread;
use crate::memory::field;

/// No class has more attributes that we look through.
const MAX_ATTRIBUTES: u64 = 128;
/// The `dk_kind` of keys that need not be strings, and so are stored with their hashes.
const GENERAL_KEYS: u8 = 0;

/// Offsets that only user space needs. `offsets.c` names the field of CPython that each is of.
#[derive(Clone, Copy, Debug)]
pub(super) struct ObjectLayout {
    minor: u8,
    pub(super) frame_locals: u16,
    /// The size of a `PyObject`. A class of our kind has its dictionary or its values next.
    pub(super) object_bytes: u16,
    dict_keys: u16,
    type_keys: u16,
}

impl ObjectLayout {
    /// `object_type` is the offset of the last field of a `PyObject`.
    pub(super) fn of(minor: u8, object_type: u16) -> Self {
        let object_bytes = object_type + 8;
        Self {
            minor,
            frame_locals: match minor {
                9 => 360,
                10 => 352,
                11..=13 => 72,
                _ => 80,
            },
            object_bytes,
            dict_keys: object_bytes + 16,
            type_keys: object_bytes
                + match minor {
                    9 => 848,
                    10 | 11 => 856,
                    12..=14 => 864,
                    _ => 872,
                },
        }
    }

    /// The attribute `name` that `object` has of its own.
    pub(super) fn attribute(&self, thread: &Thread<'_>, object: u64, name: &str) -> Option<u64> {
        let (keys, values) = self.dictionary_of(thread, object)?;
        let head: [u8; 40] = thread.memory.get(keys)?;
        // An index of the entries comes first. Each entry is a key and a value, perhaps after a hash.
        let (entries, count, words) = if self.minor >= 11 {
            let index_bytes = 1u64.checked_shl(head[9].into())?;
            let words = if head[10] == GENERAL_KEYS { 3 } else { 2 };
            (32 + index_bytes, field::<u64>(&head, 24)?, words)
        } else {
            let slots = field::<u64>(&head, 8)?.min(1 << 15);
            (
                40 + slots * if slots > 0xff { 2 } else { 1 },
                field(&head, 32)?,
                3,
            )
        };
        for index in 0..count.min(MAX_ATTRIBUTES) {
            let key_at = keys
                .checked_add(entries)?
                .checked_add(8 * (words * (index + 1) - 2))?;
            let key = thread
                .pointer(key_at, 0)
                .and_then(|key| read_string(thread, key));
            if key.is_some_and(|key| key.bytes == name.as_bytes()) {
                return match values {
                    Some(values) => thread.memory.pointer(values.checked_add(8 * index)?),
                    None => thread.pointer(key_at, 8),
                };
            }
        }
        None
    }

    /// Its keys; and its values, unless those are with the keys. From 3.11, an object has no
    /// dictionary as long as it shares the keys of its class.
    fn dictionary_of(&self, thread: &Thread<'_>, object: u64) -> Option<(u64, Option<u64>)> {
        let before = |bytes| thread.memory.pointer(object.checked_sub(bytes)?);
        let after_head = object.checked_add(self.object_bytes.into())?;
        let is_free_threaded = self.object_bytes > 16;
        let (dictionary, own_values) = match self.minor {
            ..=10 => (thread.memory.pointer(after_head), None),
            11 => (before(24), before(32)),
            12 => match before(24)? {
                values if values % 2 == 1 => (None, values.checked_add(1)),
                dictionary => (Some(dictionary), None),
            },
            _ => (
                before(if is_free_threaded { 8 } else { 24 }),
                Some(after_head),
            ),
        };
        let (keys, values) = match dictionary {
            Some(dictionary) => (
                thread.pointer(dictionary, self.dict_keys)?,
                thread.pointer(dictionary, self.dict_keys + 8),
            ),
            None => {
                let class = thread.pointer(object, thread.python.object_type)?;
                (thread.pointer(class, self.type_keys)?, Some(own_values?))
            }
        };
        // From 3.13 the values start with their counts.
        let skipped = if self.minor >= 13 { 8 } else { 0 };
        Some((keys, values.map(|values| values.wrapping_add(skipped))))
    }
}
